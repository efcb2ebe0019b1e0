"""What the pipeline asks of a runner."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from rs_engine.backends.contract import Plan
from rs_engine.config import Precision
from rs_engine.errors import NumericError
from rs_engine.graph.info import ModelInfo
from rs_engine.pixels import DType, Pixels, Shape

Allocate: TypeAlias = Callable[[tuple[int, ...], DType], Pixels]


class Tile(NamedTuple):
    """One tile: `target` receives the part `crop` of the upscaled `source`.

    For a GPU's runner, either may be a DeviceArray. For a planar model, either may be Planes.
    """

    source: Pixels
    target: Pixels
    crop: tuple[slice, slice]

    @classmethod
    def whole(cls, source: Pixels, info: ModelInfo, empty: Allocate = np.empty) -> "Tile":
        height, width = (side * info.scale for side in source.shape[:2])
        target = empty((height, width, info.output_bands), source.dtype)
        return cls(source, target, (slice(0, height), slice(0, width)))


def shape_of(batch: Sequence[Tile]) -> Shape:
    return Shape(len(batch), *batch[0].source.shape[:2])


def with_sources(batch: Sequence[Tile], sources: Pixels) -> list[Tile]:
    return [tile._replace(source=source) for tile, source in zip(batch, sources, strict=True)]


class InFlight:
    """A batch that a runner has taken. As it stands, it is one that has already finished."""

    reran_in_fp32 = False

    def __init__(self, error: NumericError | None = None) -> None:
        self._error = error

    def wait(self) -> None:
        """Returns when the targets are written. It raises TilesOverflowedError on overflow."""
        if self._error:
            raise self._error

    def abandon(self) -> None:
        """Returns when nothing more will be written to the targets."""


class Runner(Protocol):
    """Carries batches of tiles through one plan. Several threads may call it."""

    device_name: str
    precision: Precision
    depth: int  # how many frames are worth having in flight
    starts_to_warm: int  # how many batches of one shape it takes to set everything up

    def using_plan(self) -> AbstractContextManager[Plan]:
        """The plan, with other threads kept out meanwhile."""

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Pixels:
        """An array for results to land in."""

    def start(self, batch: Sequence[Tile]) -> InFlight:
        """Takes equal tiles, whose sources are free on return."""

    def close(self) -> None: ...


class TilesOverflowedError(NumericError):
    """A batch that produced infinity or NaN. `tiles` have sources of their own, to run again."""

    def __init__(self, precision: Precision, tiles: Sequence[Tile] = ()) -> None:
        cause = {
            "fp32": "in fp32: its weights are unsound",
            "fp16": "through FP16 overflow: use precision fp32",
            "int8": "through FP16 overflow in its float layers: use its FP32 form",
        }.get(precision, f"in {precision}: use precision fp32")
        super().__init__(f"the model produced infinity or NaN {cause}")
        self.precision, self.tiles = precision, tiles

    def __reduce__(self) -> tuple[type[NumericError], tuple[str]]:
        return NumericError, (str(self),)
