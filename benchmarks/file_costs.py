"""What a file job costs beside its network, and what GDAL's cubic costs for the same output."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
from rasterio.shutil import copy

from rs_engine import Engine
from rs_engine.config import FileOptions
from rs_engine.files.jobs.flow import carry_out
from rs_engine.files.jobs.requests import Models, Request
from rs_engine.pipeline.runners.contract import InFlight, Runner, Tile
from rs_engine.pipeline.runners.host import HostRunner
from rs_engine.pixels import Pixels
from rs_engine.system.array_pool import ArrayPool

_LIKE_OURS = {
    "compress": "deflate",
    "level": 1,
    "predictor": "yes",
    "overview_resampling": "average",
}


class _Replay(HostRunner):
    """A network that costs nothing: it records a real one's tiles, and then gives them again."""

    def __init__(self, real: Runner) -> None:
        self.precision, self._real = real.precision, real
        self.is_recording, self._tiles = True, deque[Pixels]()
        self._pool = ArrayPool()

    def start(self, batch: Sequence[Tile]) -> InFlight:
        for tile in batch:
            if self.is_recording:
                result = self._real.empty(tile.target.shape, tile.target.dtype)
                self._real.start([tile._replace(target=result)]).wait()
                self._tiles.append(np.array(result))
                tile.target[:] = result
            else:
                tile.target[:] = self._tiles.popleft()
        return InFlight()


def beside_the_network(engine: Engine, source: Path, target: Path) -> float:
    """In core-seconds, for a COG. The whole result is held in memory."""
    replay = _Replay(engine.runner)
    pipeline = replace(engine.opened.pipeline, runner=replay)
    request = Request(str(source), target, FileOptions(cog=True), overwrite=True, redo=True)

    def run() -> None:
        models = Models(replace(engine.opened, pipeline=pipeline))
        if error := carry_out([request], models, lambda _: None)[0].error:
            raise error

    run()
    replay.is_recording = False
    return _core_seconds(run)


def gdal_cubic(source: Path, target: Path, scale: int) -> float:
    """In core-seconds: what gdal_translate does for -outsize, -r cubic and -of COG."""

    def run() -> None:
        with rasterio.open(source) as small:
            size = small.height * scale, small.width * scale
        view = f"vrt://{source}?outsize={size[1]},{size[0]}&r=cubic"
        copy(view, target, driver="COG", **_LIKE_OURS)

    return _core_seconds(run)


def _core_seconds(work: Callable[[], None]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began
