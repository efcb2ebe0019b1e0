"""One contender on one frame: from its start to its steady state."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean, median
from unittest.mock import patch

import numpy as np

from rs_bench.contenders import OURS
from rs_bench.speed.frames import Trial
from rs_bench.speed.results import Moment, Row
from rs_bench.speed.sensors.watch import Sensor, watching
from rs_bench.speed.sweep import Contender
from rs_bench.speed.timing import steady_state
from rs_engine.pixels import Pixels
from rs_engine.selection.drift import Drift

_CACHES = ("RS_ENGINE_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
_TRANSFER_RUNS, _MOMENTS = 5, 20


@contextmanager
def empty_caches() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        patch.dict(os.environ, {name: f"{folder}/{name}" for name in _CACHES}),
    ):
        yield


def measure(
    contender: Contender, trial: Trial, sensor: Sensor | None, seconds: float, *, is_cold: bool
) -> tuple[Row, Pixels]:
    """A contender's row, and its result on the checked part. `is_cold` means empty caches."""
    cold = warm = None
    if contender.name.startswith(OURS):
        began = time.perf_counter()
        with contender.opening(trial.frame):
            cold = time.perf_counter() - began if is_cold else None
    with watching(contender.gpu, sensor) as watch:
        began = time.perf_counter()
        with contender.opening(trial.frame) as ready:
            start = time.perf_counter() - began
            if contender.name.startswith(OURS):
                warm = start
            elif is_cold:
                cold = start
            watch.conditions()
            computing = steady_state(ready.on_device or ready.single, seconds)
            conditions, singles, whole = watch.conditions(), computing, median(computing)
            if ready.pipelined:
                whole = fmean(steady_state(ready.pipelined, seconds))
                conditions, singles = watch.conditions(), steady_state(ready.single, seconds / 2)
            stages = {
                name: median(timer(_TRANSFER_RUNS)) for name, timer in ready.transfers.items()
            }
            memory, picture = watch.peak_megabytes(), trial.checked_part(ready.result)
    stages |= {"compute": median(computing)} if stages else {}
    megapixels = trial.frame[..., 0].size / 1e6
    return Row(
        contender.name,
        contender.precision,
        contender.setting,
        on_device=megapixels / median(computing) if ready.on_device else None,
        host_to_host=megapixels / whole if ready.pipelined or not ready.on_device else None,
        latency_ms=tuple((1e3 * np.percentile(singles, [50, 95, 99])).tolist()),
        latency_runs=len(singles),
        psnr_from_fp32=Drift.between([picture], [trial.reference]).mean,
        cold_start=cold,
        warm_start=warm,
        host_mb=memory[0],
        device_mb=memory[1],
        shares={name: part / sum(stages.values()) for name, part in stages.items()},
        share_of_peak=None,
        joules_per_megapixel=conditions.watts and conditions.watts * whole / megapixels,
        conditions=conditions,
    ), picture


def sustain(
    contender: Contender, trial: Trial, sensor: Sensor | None, seconds: float
) -> Iterator[Moment]:
    megapixels = trial.frame[..., 0].size / 1e6
    with contender.opening(trial.frame) as ready, watching(contender.gpu, sensor) as watch:
        began = time.perf_counter()
        while time.perf_counter() - began < seconds:
            times = steady_state(ready.pipelined or ready.single, seconds / _MOMENTS)
            yield Moment(time.perf_counter() - began, megapixels / fmean(times), watch.conditions())
