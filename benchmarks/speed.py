"""Times every contender on one frame, one after another in one process."""

import statistics
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from rs_bench import ours
from rs_bench.contenders import our_forms
from rs_bench.measurement import Contender, Row, steady_state
from rs_bench.plain_onnxruntime import plain_onnxruntime
from rs_bench.subject import Subject
from rs_engine.cuda.context import Device
from rs_engine.drift import Drift
from rs_engine.errors import BackendError, InputError, NumericError
from rs_engine.libraries import installed
from rs_engine.loading import load_model
from rs_engine.patterns import generated_tiles
from rs_engine.pipeline import Progress
from rs_engine.pixels import Pixels

Opening: TypeAlias = Callable[[], AbstractContextManager[Contender]]


@dataclass
class Comparison:
    model: str
    width: int
    height: int
    device: str
    rows: list[Row] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # and why


def find_gpu() -> Device | None:
    try:
        return Device.find(0)
    except BackendError:
        return None


def compare(
    subject: Subject,
    size: tuple[int, int],
    gpu: Device | None,
    names: Collection[str],
    seconds: float,
    progress: Progress,
) -> Comparison:
    """`size` is width and height. With no `gpu`, the rivals run on the CPU."""
    comparison = Comparison(subject.name, *size, gpu.name if gpu else "the CPU")
    info, on_gpu = load_model(subject.onnx).info, gpu is not None
    if any(side % info.size_multiple for side in size):
        raise InputError(f"this model needs a size that is a multiple of {info.size_multiple}")
    (frame,) = generated_tiles(1, size[1], size[0], info.bands)
    reference = _fp32_result(subject, frame, on_gpu)
    rivals: dict[str, Opening] = {
        "eager": partial(_pytorch, subject, frame, on_gpu, compiled=False),
        "compile": partial(_pytorch, subject, frame, on_gpu, compiled=True),
        "onnxruntime": partial(plain_onnxruntime, subject.onnx, frame, on_gpu),
    }
    openings: dict[str, Opening] = {
        " ".join(form): partial(ours.engine, subject, frame, *form) for form in our_forms(names)
    }
    openings |= {name: opening for name, opening in rivals.items() if name in names}
    for done, (name, opening) in enumerate(openings.items()):
        try:
            comparison.rows += _measure(opening, size[0] * size[1], reference, seconds)
        except (BackendError, NumericError) as error:
            comparison.skipped[name] = str(error)
        progress((done + 1) / len(openings))
    return comparison


def _measure(opening: Opening, pixels: int, reference: Pixels, seconds: float) -> list[Row]:
    rows, start = [], time.perf_counter()
    with opening() as contender:
        warm_up = time.perf_counter() - start
        drift = Drift.between([contender.result], [reference]).mean
        for scope, timer in contender.timers.items():
            times = steady_state(timer, seconds)
            median, who = statistics.median(times), (contender.name, contender.precision, scope)
            rows.append(Row(*who, warm_up, len(times), median * 1e3, pixels / median / 1e6, drift))
    return rows


def _pytorch(
    subject: Subject, frame: Pixels, on_gpu: bool, *, compiled: bool
) -> AbstractContextManager[Contender]:
    if subject.checkpoint is None or not installed("torch"):
        raise BackendError("it needs torch, and a checkpoint or a trained model's name")
    from rs_bench.pytorch import pytorch

    return pytorch(subject.checkpoint, frame, on_gpu, compiled=compiled)


def _fp32_result(subject: Subject, frame: Pixels, on_gpu: bool) -> Pixels:
    if on_gpu and subject.checkpoint and installed("torch"):
        import torch

        from rs_bench.pytorch import fp32_result

        if torch.cuda.is_available():
            return fp32_result(subject.checkpoint, frame, on_gpu)
    with subject.engine("cpu", "fp32") as engine:
        return engine.pipeline.start(frame)()
