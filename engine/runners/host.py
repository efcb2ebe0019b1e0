"""Runs tiles one at a time on the CPU, where a single tile keeps every core busy."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from rs_engine.backends.contract import HostPlan
from rs_engine.errors import BackendError
from rs_engine.model_info import ModelInfo
from rs_engine.pixels import DType, Pixels
from rs_engine.runners.contract import Piece, check_finite

MEMORY_BUDGET = 1 << 30
_BYTES_PER_VALUE = 6  # FP32, and half as much again for the library's changes of layout


class HostRunner:
    device_name = "the CPU"
    batch_pixels = 0
    depth = 1

    def __init__(self, plan: HostPlan, info: ModelInfo) -> None:
        self.precision = plan.precision
        self.affordable_pixels = MEMORY_BUDGET // (_BYTES_PER_VALUE * max(1, info.peak_values))
        self._plan: HostPlan | None = plan
        self._lock = threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Pixels:
        return np.empty(shape, dtype)

    def start(self, batch: Sequence[Piece]) -> Callable[[], None]:
        with self._lock:
            if self._plan is None:
                raise BackendError("the engine is closed")
            results, status = self._plan.run(np.array([piece.source for piece in batch], order="C"))
            check_finite(status, self.precision)
            for piece, result in zip(batch, results, strict=True):
                piece.target[:] = result[piece.crop]
        return lambda: None

    def close(self) -> None:
        with self._lock:
            self._plan = None
