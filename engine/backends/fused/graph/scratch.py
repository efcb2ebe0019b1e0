"""Places planes in one block of device memory, reusing the room of those no longer needed."""

from dataclasses import dataclass

from rs_engine.backends.fused.graph.network import Network, Plane
from rs_engine.pixels import Shape, round_up


@dataclass(frozen=True)
class ScratchLayout:
    """In bytes for each square of `grain` input pixels, so that one layout serves every shape."""

    offsets: dict[Plane, int]
    size: int
    grain: int

    @classmethod
    def of(cls, network: Network) -> "ScratchLayout":
        steps = [(network.image,), *(step.planes for step in network.steps)]
        last = {plane: i for i, planes in enumerate(steps) for plane in planes}
        first = {plane: i for i, planes in reversed(list(enumerate(steps))) for plane in planes}
        grain = network.grain
        sizes = {plane: int(plane.bytes_per_input_pixel * grain**2) for plane in last}
        offsets: dict[Plane, int] = {}
        # Largest first: small planes then fit into the large ones' idle time.
        for plane in sorted(last, key=lambda plane: -sizes[plane]):
            taken = sorted(
                (offset, sizes[other])
                for other, offset in offsets.items()
                if first[other] <= last[plane] and first[plane] <= last[other]
            )
            free = 0
            for offset, size in taken:
                if offset >= free + sizes[plane]:
                    break
                free = max(free, offset + size)
            offsets[plane] = free
        return cls(offsets, max(at + sizes[plane] for plane, at in offsets.items()), grain)

    def bytes_for(self, shape: Shape) -> int:
        return self.size * self._squares(shape)

    def addresses(self, shape: Shape, scratch: int) -> dict[Plane, int]:
        squares = self._squares(shape)
        return {plane: scratch + offset * squares for plane, offset in self.offsets.items()}

    def _squares(self, shape: Shape) -> int:
        """Rounded up so that every plane starts on a cache line."""
        return round_up(shape.pixels // self.grain**2, 4)
