"""What a backend provides.

Every plan maps (batch, height, width, bands) pixels to larger ones of the same dtype: uint8,
or float32 in [0, 1]. Results are clamped, and a status value tells whether they were finite.
"""

from typing import NamedTuple, Protocol

import numpy as np

from rs_engine.cuda.stream import Stream
from rs_engine.options import Precision
from rs_engine.pixels import DType, Pixels, Shape

EDGE_DTYPES: tuple[DType, ...] = (np.dtype(np.uint8), np.dtype(np.float32))


class HostPlan(Protocol):
    precision: Precision

    def run(self, batch: Pixels) -> tuple[Pixels, float]:
        """The result, valid until the next call, and the status."""


class Buffers(NamedTuple):
    """Device addresses. `status` is one float32, which is zero before the plan runs."""

    image: int
    result: int
    status: int
    scratch: int


class DevicePlan(Protocol):
    """Made, used and closed with its device's context current."""

    precision: Precision
    capturable: bool
    bytes_per_pixel: int  # the device memory that it works in, for each input pixel

    def scratch_bytes(self, shape: Shape) -> int: ...

    def enqueue(self, stream: Stream, shape: Shape, dtype: DType, buffers: Buffers) -> None: ...

    def close(self) -> None: ...
