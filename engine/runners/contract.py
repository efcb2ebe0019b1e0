"""What the pipeline asks of a runner."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from rs_engine.backends.contract import Plan
from rs_engine.errors import NumericError
from rs_engine.options import Precision
from rs_engine.pixels import DType, Pixels


class Piece(NamedTuple):
    """One tile: `target` receives the part `crop` of the upscaled `source`.

    For a GPU's runner, either may be a DeviceArray.
    """

    source: Pixels
    target: Pixels
    crop: tuple[slice, slice]


class Runner(Protocol):
    """Safe to call from several threads."""

    device_name: str
    precision: Precision
    depth: int  # how many frames are worth having in flight

    def using_plan(self) -> AbstractContextManager[Plan]:
        """Keeps other threads out meanwhile."""

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Pixels:
        """An array for results to land in."""

    def start(self, batch: Sequence[Piece]) -> Callable[[], None]:
        """Takes equal tiles, whose sources are free on return. The function waits for targets."""

    def close(self) -> None: ...


def check_finite(status: float, precision: Precision) -> None:
    if not math.isfinite(status):
        advice = "its weights are unsound" if precision == "fp32" else "use precision fp32"
        raise NumericError(f"the model produced infinity or NaN in {precision}: {advice}")
