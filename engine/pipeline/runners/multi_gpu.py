"""Shares one job's batches among several GPUs' runners, by each one's pace."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack

from rs_engine.backends.contract import Plan
from rs_engine.pipeline.runners.contract import InFlight, Tile, shape_of
from rs_engine.pipeline.runners.device import DeviceRunner
from rs_engine.pixels import DType, Pixels


class MultiGpuRunner:
    """A runner over several GPUs. A batch goes where it will run soonest."""

    def __init__(self, runners: Sequence[DeviceRunner]) -> None:
        self._runners, self.precision = runners, runners[0].precision
        self.device_name = " and ".join(runner.device_name for runner in runners)
        self.depth = sum(runner.depth for runner in runners)
        self.starts_to_warm = sum(runner.starts_to_warm for runner in runners)
        for runner in runners[1:]:
            runner.pool = runners[0].pool  # the tiles of one result may come from any of them

    def using_plan(self) -> AbstractContextManager[Plan]:
        return self._runners[0].using_plan()

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Pixels:
        return self._runners[0].empty(shape, dtype)

    def start(self, batch: Sequence[Tile]) -> InFlight:
        pixels = shape_of(batch).pixels
        return min(self._runners, key=lambda runner: runner.forecast(pixels)).start(batch)

    def close(self) -> None:
        with ExitStack() as stack:
            for runner in self._runners:
                stack.callback(runner.close)
