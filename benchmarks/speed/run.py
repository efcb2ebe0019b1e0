"""Takes one model through a sweep."""

import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import replace

from rs_bench.contenders import OURS
from rs_bench.machine import processor
from rs_bench.speed.frames import Trial
from rs_bench.speed.measurement import empty_caches, measure, sustain
from rs_bench.speed.peak import operations_per_pixel, peak
from rs_bench.speed.results import Comparison, Row
from rs_bench.speed.sensors.watch import Sensor, find_sensor
from rs_bench.speed.sweep import Contender, Sweep, our_contenders, rivals
from rs_bench.subject import Subject
from rs_engine.errors import BackendError, InputError, NumericError
from rs_engine.models.model import digest
from rs_engine.system.libraries import cores


class Run:
    """One model's sweep. `comparisons` has one for each size, and fills as it goes."""

    def __init__(self, subject: Subject, sweep: Sweep) -> None:
        self._sweep = sweep
        self._sensor: Sensor | None = None
        self._operations, skipped = operations_per_pixel(subject.model()), {}
        try:
            self._sensor = find_sensor(sweep.gpu)
        except BackendError as error:
            skipped["power"] = str(error)
        device = sweep.gpu.name if sweep.gpu else f"{cores()} cores of {processor()}"
        mode = self._sensor.power_mode() if self._sensor else None
        self._trials = [Trial.of(subject, *size, sweep.data) for size in sweep.sizes]
        self.comparisons = [
            Comparison(subject.name, *size, device, mode, skipped=dict(skipped))
            for size in sweep.sizes
        ]
        for comparison, trial in zip(self.comparisons, self._trials, strict=True):
            if sweep.data:
                comparison.frame = f"{sweep.data.name} ({digest(trial.frame.tobytes())[:8]})"
            comparison.pictures |= {"input": trial.frame[trial.region], "FP32": trial.reference}
        self.ours, self.rivals = [*our_contenders(subject, sweep)], [*rivals(subject, sweep)]

    def add(self, contender: Contender) -> None:
        """Measures a contender at every size. For ours, one cold start stands for them all."""
        with ExitStack() as caches:
            for i, comparison in enumerate(self.comparisons):
                is_cold = self._sweep.cold and not (i and contender.name.startswith(OURS))
                if time.monotonic() > self._sweep.deadline:
                    comparison.skipped[contender.label] = "the run's time was up (--minutes)"
                    continue
                caches.enter_context(empty_caches() if is_cold else nullcontext())
                try:
                    row, picture = measure(
                        contender,
                        self._trials[i],
                        self._sensor,
                        self._sweep.seconds,
                        is_cold=is_cold,
                    )
                except (BackendError, InputError, NumericError, MemoryError) as error:
                    comparison.skipped[contender.label] = str(error) or "out of memory"
                    continue
                comparison.rows.append(self._beside_the_peak(row, contender, comparison))
                comparison.pictures[row.label] = picture

    def sustain(self, progress: Callable[[float], None]) -> None:
        """Keeps our fastest row running at the first size, and records how it holds up."""
        comparison, seconds = self.comparisons[0], self._sweep.sustain
        rates = {row.label: row.host_to_host or 0 for row in comparison.rows if row.is_ours}
        if not rates:
            return
        fastest = max(self.ours, key=lambda contender: rates.get(contender.label, 0))
        comparison.sustained_by = fastest.label
        for moment in sustain(fastest, self._trials[0], self._sensor, seconds):
            comparison.sustained.append(moment)
            progress(moment.seconds / seconds)

    def _beside_the_peak(self, row: Row, contender: Contender, comparison: Comparison) -> Row:
        if not self._operations or contender.gpu != self._sweep.gpu:
            return row
        try:
            most = peak(contender.gpu, contender.precision, self._sweep.seconds)
        except BackendError as error:
            comparison.skipped[f"the {row.precision} peak"] = str(error)
            return row
        comparison.peak_teraflops[row.precision] = most / 1e12
        return replace(row, share_of_peak=row.rate * 1e6 * self._operations / most)
