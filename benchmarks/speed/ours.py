"""Our own backends as contenders, through the same Engine that users call."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import groupby, repeat
from statistics import fmean

import numpy as np

from rs_bench.speed.timing import Ready, Timer, intervals, wall_clock
from rs_bench.subject import Subject
from rs_engine import Engine
from rs_engine.config import Backend, Precision
from rs_engine.cuda.context import Device
from rs_engine.pipeline.runners.contract import Tile, shape_of
from rs_engine.pipeline.runners.device import DeviceRunner
from rs_engine.pipeline.runners.slot import Stage
from rs_engine.pixels import Pixels


@contextmanager
def ours(
    subject: Subject,
    backend: Backend,
    precision: Precision,
    sizes: Mapping[str, int],
    gpu: Device | None,
    frame: Pixels,
) -> Iterator[Ready]:
    device = gpu.ordinal if gpu else None
    with subject.engine(backend, precision, device=device, **sizes) as engine:
        result = np.atleast_3d(engine.pipeline.start(frame).result()).copy()
        runner, single = engine.runner, wall_clock(lambda: engine(frame))
        if not isinstance(runner, DeviceRunner):
            yield Ready(result, single)
            return
        batches = engine.pipeline.batches([frame], [runner.empty(result.shape, result.dtype)])
        stage = partial(_stage, runner, batches)
        transfers: dict[str, Timer] = {"upload": stage("upload"), "download": stage("download")}
        yield Ready(result, single, stage("compute"), partial(_mapped, engine, frame), transfers)


def _stage(runner: DeviceRunner, batches: list[list[Tile]], stage: Stage) -> Timer:
    """A timer for one stage, summed over all the tiles of a frame with their halos."""
    kinds = [list(alike) for _, alike in groupby(batches, shape_of)]

    def timer(repeats: int) -> list[float]:
        each = [np.multiply(runner.time(like[0], repeats, stage), len(like)) for like in kinds]
        return [float(seconds) for seconds in np.sum(each, axis=0)]

    return timer


def _mapped(engine: Engine, frame: Pixels, repeats: int) -> list[float]:
    """Times Engine.map.

    Results come in bursts, so each is given the mean. Filling and draining are left out.
    """
    extra = engine.runner.starts_to_warm
    seconds = intervals(engine.map(repeat(frame, repeats + 2 * extra)))
    return [fmean(seconds[extra:-extra])] * repeats
