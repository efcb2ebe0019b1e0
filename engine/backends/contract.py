"""What a backend provides.

Its module has one function, `candidates(request: PlanRequest) -> list[Candidate]`.

Every plan maps (batch, height, width, bands) pixels to larger ones of the same dtype: uint8,
or float32 in [0, 1]. Results are clamped, and a status value tells whether they were finite.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from rs_engine.config import Precision
from rs_engine.cuda.context import Device
from rs_engine.cuda.stream import Stream
from rs_engine.models.model import Model
from rs_engine.pixels import DType, Pixels, Shape

BYTES, FLOATS = np.dtype(np.uint8), np.dtype(np.float32)
MOST_GRAPHS = 8


class Plan(Protocol):
    """A model made ready to run on one backend, in one precision."""

    precision: Precision
    identity: str  # names the library and whatever else, beside model and device, decides a result

    def int8_layers(self) -> int | None:
        """How many convolutions really run in INT8, if the library tells."""


class HostPlan(Plan, Protocol):
    """A plan that computes on the CPU."""

    def run(self, batch: Pixels) -> tuple[Pixels, float]:
        """The result, valid until the next call, and the status."""


class Buffers(NamedTuple):
    """Device addresses. `status` is one float32, which is zero before the plan runs."""

    image: int
    result: int
    status: int
    scratch: int


class Work(NamedTuple):
    """One shape bound to one slot. It is kept for as long as any graph captured from it."""

    enqueue: Callable[[], None]
    capturable: bool
    most_kept: int = MOST_GRAPHS  # by one slot, fewer if each holds memory of its own


class DevicePlan(Plan, Protocol):
    """A plan on a GPU. It is made, used and closed with its device's context current."""

    def scratch_bytes(self, shape: Shape, dtype: DType) -> int: ...

    def bind(
        self, stream: Stream, shape: Shape, dtype: DType, buffers: Buffers, once: bool
    ) -> Work:
        """The image is already on its way, so this may run the work to warm it up.

        Work that will run only `once` is not worth warming up or specialising for its shape.
        """

    def close(self) -> None: ...


class PlanRequest(NamedTuple):
    """What a backend is asked to run, and where."""

    model: Model
    precision: Precision
    largest: Shape
    device: Device | None = None  # for a backend that runs on a GPU

    @property
    def gpu(self) -> Device:
        assert self.device
        return self.device


class Candidate(NamedTuple):
    """One way to make a plan. The first of a backend's that passes the first-load check serves."""

    open: Callable[[], Any]  # gives a HostPlan, or a DevicePlan on a GPU
    name: str = ""
    # It trades accuracy for speed, so it is held to a stricter limit and passed over in silence.
    is_shortcut: bool = False
    reference_for: tuple[DType, ...] = ()  # pixels for which it is what checks compare with
