"""Runs tiles one at a time on the CPU, where a single tile keeps every core busy."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from rs_engine.backends.contract import HostPlan
from rs_engine.errors import BackendError
from rs_engine.graph.info import ModelInfo
from rs_engine.pipeline.planes import Planes, stage, unstaged
from rs_engine.pipeline.runners.contract import (
    InFlight,
    Tile,
    TilesOverflowedError,
    shape_of,
    with_sources,
)
from rs_engine.pixels import DType, Pixels
from rs_engine.system.array_pool import ArrayPool


class HostRunner:
    device_name = "the CPU"
    depth = 1
    starts_to_warm = 2  # a shape is compiled when it comes a second time

    def __init__(self, plan: HostPlan, info: ModelInfo) -> None:
        self.precision, self._info = plan.precision, info
        self._plan: HostPlan | None = plan
        self._lock, self._pool = threading.Lock(), ArrayPool()

    @contextmanager
    def using_plan(self) -> Iterator[HostPlan]:
        with self._lock:
            if self._plan is None:
                raise BackendError("the engine is closed")
            yield self._plan

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Pixels:
        return self._pool.empty(shape, dtype)

    def start(self, batch: Sequence[Tile]) -> InFlight:
        info = self._info
        sources = np.empty((*shape_of(batch), info.bands), batch[0].source.dtype)
        stage([tile.source for tile in batch], sources, info)
        with self.using_plan() as plan:
            results, status = plan.run(sources)
            if not math.isfinite(status):
                again = with_sources(batch, unstaged(sources, info))
                return InFlight(TilesOverflowedError(self.precision, again))
            for tile, result in zip(batch, results, strict=True):
                Planes.of(tile.target, info)[:] = Planes.in_plan(result, info)[tile.crop]
        return InFlight()

    def close(self) -> None:
        with self._lock:
            self._plan = None
        self._pool.close()
