"""Places planes in one block of device memory, reusing the room of those no longer needed."""

from dataclasses import dataclass

from rs_engine.backends.fused.network import Network, Plane


@dataclass(frozen=True)
class ScratchLayout:
    """In bytes for each input pixel, so that one layout serves every shape."""

    offsets: dict[Plane, int]
    size: int

    @classmethod
    def of(cls, network: Network) -> "ScratchLayout":
        steps = [(network.image,), *(conv.planes for conv in network.convs), (network.result,)]
        last = {plane: i for i, planes in enumerate(steps) for plane in planes}
        first = {plane: i for i, planes in reversed(list(enumerate(steps))) for plane in planes}
        offsets: dict[Plane, int] = {}
        # Largest first: small planes then fit into the large ones' idle time.
        for plane in sorted(last, key=lambda plane: -plane.bytes_per_input_pixel):
            taken = sorted(
                (offset, other.bytes_per_input_pixel)
                for other, offset in offsets.items()
                if first[other] <= last[plane] and first[plane] <= last[other]
            )
            free = 0
            for offset, size in taken:
                if offset >= free + plane.bytes_per_input_pixel:
                    break
                free = max(free, offset + size)
            offsets[plane] = free
        return cls(offsets, max(at + plane.bytes_per_input_pixel for plane, at in offsets.items()))
