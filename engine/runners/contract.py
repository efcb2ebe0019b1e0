"""What the pipeline asks of a runner."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from rs_engine.errors import NumericError
from rs_engine.options import Precision
from rs_engine.pixels import DType, Pixels


class Piece(NamedTuple):
    """One tile: `target` receives the part `crop` of the upscaled `source`."""

    source: Pixels
    target: Pixels
    crop: tuple[slice, slice]


class Runner(Protocol):
    """Safe to call from several threads."""

    device_name: str
    precision: Precision
    affordable_pixels: int  # in one batch, under the memory budget
    batch_pixels: int  # small tiles are worth batching up to this size
    depth: int  # how many frames are worth having in flight

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Pixels:
        """An array for results to land in."""

    def start(self, batch: Sequence[Piece]) -> Callable[[], None]:
        """Takes equal tiles, whose sources are free on return. The function waits for targets."""

    def close(self) -> None: ...


def check_finite(status: float, precision: Precision) -> None:
    if not math.isfinite(status):
        advice = "use precision fp32" if precision == "fp16" else "its weights are unsound"
        raise NumericError(f"the model produced infinity or NaN in {precision}: {advice}")
