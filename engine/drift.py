"""How far a plan's pictures are from a reference's, and the check of a plan on its first load."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rs_engine import budget
from rs_engine.backends.cpu import CpuPlan
from rs_engine.cache import cached
from rs_engine.errors import DriftError, NumericError
from rs_engine.graph.simulation import simulate_int8
from rs_engine.metrics import psnr
from rs_engine.model import Model
from rs_engine.options import DEFAULT_MIN_PSNR
from rs_engine.patterns import generated_tiles
from rs_engine.pipeline import Pipeline
from rs_engine.pixels import Pixels
from rs_engine.runners.host import HostRunner

IDENTICAL = 99.0  # dB, in place of infinity
# Two right INT8 runs round differently, and generated tiles are not what was calibrated on.
_INT8_ALLOWANCE = 6.0


@dataclass(frozen=True)
class Drift:
    psnrs: tuple[float, ...]  # one a picture
    largest_error: int  # in 8-bit levels

    @classmethod
    def between(cls, results: Iterable[Pixels], references: Iterable[Pixels]) -> "Drift":
        psnrs, largest = [], 0
        for result, reference in zip(results, references, strict=True):
            psnrs.append(min(IDENTICAL, psnr(result, reference)))
            largest = max(largest, int(np.abs(result.astype(np.int16) - reference).max()))
        return cls(tuple(psnrs), largest)

    @property
    def mean(self) -> float:
        return float(np.mean(self.psnrs))

    @property
    def worst(self) -> float:
        return min(self.psnrs)

    def __str__(self) -> str:
        return f"mean {self.mean:.1f} dB, worst {self.worst:.1f} dB, largest error {self.largest_error}"


def reference_pipeline(model: Model) -> Pipeline:
    """What the graph is defined to compute, in FP32 arithmetic on the CPU."""
    exact = model.changed(simulate_int8) if model.precision == "int8" else model
    return Pipeline(HostRunner(CpuPlan(exact, "fp32")), model.info, budget.on_cpu(model.info))


def batched(pipeline: Pipeline, tiles: Sequence[Pixels]) -> Iterator[Pixels]:
    """Runs equal tiles in batches of the largest size, repeating them to fill the last."""
    size = pipeline.largest.batch
    for first in range(0, len(tiles), size):
        batch = [tiles[(first + i) % len(tiles)] for i in range(size)]
        results = pipeline.start_together(batch)()
        # The later copy is kept, so that the far end of a batch is checked too.
        kept = {(first + i) % len(tiles): result for i, result in enumerate(results)}
        yield from (kept[i] for i in range(first, min(first + size, len(tiles))))


def check_on_first_load(model: Model, pipeline: Pipeline) -> None:
    """Refuses a plan that does not draw its model's picture. A pass is remembered."""
    runner = pipeline.runner
    least = min(model.info.min_psnr, DEFAULT_MIN_PSNR)
    least -= _INT8_ALLOWANCE if runner.precision == "int8" else 0

    def check() -> bytes:
        tiles = list(generated_tiles(2, 40, 72, model.info.bands))
        references = list(reference_pipeline(model).map(tiles))
        try:
            runs = [list(pipeline.map(tiles))]
            runs += [list(batched(pipeline, tiles))] if pipeline.largest.batch > 1 else []
        except NumericError as error:
            raise DriftError(str(error)) from error
        for results in runs:
            if (drift := Drift.between(results, references)).mean < least:
                raise DriftError(f"its {runner.precision} plan draws a wrong picture: {drift}")
        return b"passed"

    with runner.using_plan() as plan:
        identity = plan.identity
    facts = (identity, runner.precision, runner.device_name, pipeline.largest)
    cached(["checked", model.digest, *map(str, facts)], check)
