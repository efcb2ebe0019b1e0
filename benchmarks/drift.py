"""What each backend and precision does to the picture: against FP32, and against the truth."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rs_bench.contenders import our_forms
from rs_bench.pictures import pictures_in, read_truth
from rs_bench.subject import Subject
from rs_engine.errors import BackendError, InputError, NumericError
from rs_engine.pictures.metrics import psnr
from rs_engine.pictures.patterns import generated_tiles
from rs_engine.pictures.resample import bicubic
from rs_engine.pipeline.pipeline import Progress
from rs_engine.pixels import Pixels
from rs_engine.selection.drift import Drift

_GENERATED = (16, 256, 256)


@dataclass(frozen=True)
class DriftRow:
    backend: str
    precision: str
    mean_psnr: float  # from FP32
    worst_psnr: float
    largest_error: int
    truth_psnr: float
    loss: float  # of truth_psnr, against FP32's


@dataclass
class DriftTable:
    model: str
    data: str
    pictures: int
    rows: list[DriftRow] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # and why


def measure(
    subject: Subject, data: Path | None, names: Collection[str], progress: Progress
) -> DriftTable:
    """Each backend's drift. A picture is the truth, and its bicubic reduction is the input."""
    with subject.engine("cpu", "fp32") as engine:
        scale, bands = engine.info.scale, engine.info.bands
        if engine.info.task != "upscale":
            raise InputError("score a cloud model with rs-bench quality, which takes --precision")
        truths = [read_truth(path, scale) for path in pictures_in(data)] if data else []
        truths = truths or list(generated_tiles(*_GENERATED, bands))
        inputs = [bicubic(truth, len(truth) // scale, truth.shape[1] // scale) for truth in truths]
        references = list(engine.map(inputs))

    def quality(results: list[Pixels]) -> float:
        return float(
            np.mean([psnr(r, t, border=scale) for r, t in zip(results, truths, strict=True)])
        )

    table = DriftTable(subject.name, str(data or "generated pictures"), len(truths))
    forms = our_forms(names)
    for done, form in enumerate(forms):
        try:
            results = references
            if form != ("cpu", "fp32"):
                with subject.engine(*form) as engine:
                    results = list(engine.map(inputs))
        except (BackendError, NumericError) as error:
            table.skipped[" ".join(form)] = str(error)
        else:
            drift, score = Drift.between(results, references), quality(results)
            loss = quality(references) - score
            figures = (*form, drift.mean, drift.worst, drift.largest_error, score, loss)
            table.rows.append(DriftRow(*figures))
        progress((done + 1) / len(forms))
    return table
