"""How far a plan's pictures are from a reference's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from rs_engine.backends.cpu import CpuPlan
from rs_engine.graph.info import ModelInfo
from rs_engine.models.model import Model
from rs_engine.pictures.metrics import mean_shift, psnr
from rs_engine.pictures.patterns import as_bytes, generated_tiles
from rs_engine.pipeline import budget
from rs_engine.pipeline.pipeline import Pipeline
from rs_engine.pipeline.runners.host import HostRunner
from rs_engine.pixels import Pixels, round_up

IDENTICAL = 99.0  # dB, in place of infinity
_SHIFT_SIDE = 32


@dataclass(frozen=True)
class Drift:
    """The distance of some pictures from their references."""

    psnrs: tuple[float, ...]  # one a picture
    largest_error: int  # in 8-bit levels
    shift: float  # the mean difference of local means, in levels

    @classmethod
    def between(cls, results: Iterable[Pixels], references: Iterable[Pixels]) -> "Drift":
        psnrs, shifts, largest = [], [], 0
        for pair in zip(results, references, strict=True):
            result, reference = map(np.atleast_3d, pair)
            if result.dtype.kind == "f":
                result, reference = 255 * result, 255 * reference
            shifts.append(mean_shift(reference, result, side=_SHIFT_SIDE))
            psnrs.append(min(IDENTICAL, psnr(result, reference)))
            largest = max(largest, round(np.abs(result.astype(np.float32) - reference).max()))
        return cls(tuple(psnrs), largest, float(np.mean(shifts)))

    @property
    def mean(self) -> float:
        return float(np.mean(self.psnrs))

    @property
    def worst(self) -> float:
        return min(self.psnrs)

    def __str__(self) -> str:
        decibels = f"mean {self.mean:.1f} dB, worst {self.worst:.1f} dB"
        return f"{decibels}, largest error {self.largest_error}"


def reference_pipeline(model: Model) -> Pipeline:
    """What the graph is defined to compute, in FP32 arithmetic on the CPU."""
    from rs_engine.graph.simulation import simulate_int8  # late, as it imports ONNX

    exact = model.changed(simulate_int8) if model.precision == "int8" else model
    runner = HostRunner(CpuPlan(exact, "fp32"), model.info)
    return Pipeline(runner, model.info, budget.on_cpu(model.info))


def simulated_pipeline(model: Model) -> Pipeline:
    """The reference pipeline, with every operation's result rounded to FP16."""
    from rs_engine.graph.simulation import simulate_fp16, simulate_int8

    return reference_pipeline(model.changed(simulate_int8).changed(simulate_fp16))


def tiles_for(info: ModelInfo, count: int, height: int, width: int) -> list[Pixels]:
    """Generated tiles, no brighter or harsher than what the model was calibrated on."""
    low, high = info.calibrated_levels
    tiles = generated_tiles(count, height, width, info.bands)
    return [as_bytes((low + tile * ((high - low) / 255)) / 255) for tile in tiles]


def in_full_batches(
    pipeline: Pipeline, tiles: Sequence[Pixels], references: Sequence[Pixels]
) -> Drift:
    """Equal tiles, repeated to fill every place in batches of the largest size."""
    numbers = [i % len(tiles) for i in range(round_up(len(tiles), pipeline.largest.batch))]
    results = pipeline.start_together([tiles[i] for i in numbers]).result()
    if pipeline.info.task == "clouds":
        results = [result[..., 0] for result in results]
    return Drift.between(results, (references[i] for i in numbers))
