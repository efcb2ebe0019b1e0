"""Our own backends as contenders, through the same Engine that users call."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import repeat

import numpy as np

from rs_bench.measurement import Contender, Scope, Timer, intervals
from rs_bench.subject import Subject
from rs_engine.options import Backend, Precision
from rs_engine.pixels import Pixels
from rs_engine.runners.contract import Piece
from rs_engine.runners.device import DeviceRunner


@contextmanager
def engine(
    subject: Subject, frame: Pixels, backend: Backend, precision: Precision
) -> Iterator[Contender]:
    with subject.engine(backend, precision) as opened:
        runner, result = opened.runner, opened.pipeline.start(frame)().copy()

        def through_map(repeats: int) -> list[float]:
            # Filling and draining the pipeline is not steady state.
            extra = runner.depth - 1
            seconds = intervals(opened.map(repeat(frame, repeats + 3 * extra)))
            steady = seconds[2 * extra : 2 * extra + repeats]
            return [sum(steady) / repeats] * repeats if extra else steady

        timers: dict[Scope, Timer] = {"host to host": through_map}
        if isinstance(runner, DeviceRunner) and max(frame.shape[:2]) <= opened.tile:
            whole = Piece(
                frame,
                np.atleast_3d(result).copy(),
                (slice(0, len(result)), slice(0, result.shape[1])),
            )
            timers = {"on the device": partial(runner.time_compute, whole), **timers}
        yield Contender(f"rs-engine {backend}", opened.precision, timers, result)
