"""Times every contender on one frame, one after another in one process."""

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rs_bench import ours
from rs_bench.contenders import Name
from rs_bench.measurement import Contender, Row, steady_state
from rs_bench.plain_onnxruntime import plain_onnxruntime
from rs_engine import Engine
from rs_engine.cuda.context import Device
from rs_engine.errors import BackendError, InputError
from rs_engine.libraries import installed
from rs_engine.loading import READY_MODELS, load_model
from rs_engine.metrics import psnr
from rs_engine.patterns import as_bytes, texture
from rs_engine.pixels import Pixels
from rs_export.catalogue import CATALOGUE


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
    model: str,
    size: tuple[int, int],
    gpu: Device | None,
    names: Collection[Name],
    seconds: float,
    progress: Callable[[float], None],
) -> Comparison:
    """`size` is width and height. With no `gpu`, everything runs on the CPU."""
    comparison = Comparison(Path(model).name, *size, gpu.name if gpu else "the CPU")
    checkpoint = CATALOGUE[model].weights if model in CATALOGUE else None
    with tempfile.TemporaryDirectory() as folder:
        path = _onnx_file(model, checkpoint, Path(folder))
        info = load_model(path).info
        if any(side % info.size_multiple for side in size):
            raise InputError(f"this model needs a size that is a multiple of {info.size_multiple}")
        frame = as_bytes(texture(size[1], size[0], info.bands))
        reference = _fp32_result(path, checkpoint, frame, gpu is not None)
        for done, name in enumerate(names):
            try:
                opening = partial(_open, name, path, checkpoint, frame, gpu is not None)
                comparison.rows += _measure(opening, size[0] * size[1], reference, seconds)
            except BackendError as error:
                comparison.skipped[name] = str(error)
            progress((done + 1) / len(names))
    return comparison


def _measure(
    opening: Callable[[], AbstractContextManager[Contender]],
    pixels: int,
    reference: Pixels,
    seconds: float,
) -> list[Row]:
    rows, start = [], time.perf_counter()
    with ExitStack() as stack:
        contender = stack.enter_context(opening())
        warm_up, drift = time.perf_counter() - start, psnr(contender.result, reference)
        for scope, timer in contender.timers.items():
            times = steady_state(timer, seconds)
            median = statistics.median(times)
            rate, finite_drift = pixels / median / 1e6, drift if math.isfinite(drift) else None
            who = (contender.name, contender.precision, scope)
            rows.append(Row(*who, warm_up, len(times), median * 1e3, rate, finite_drift))
    return rows


def _open(
    name: Name, path: Path, checkpoint: Path | None, frame: Pixels, on_gpu: bool
) -> AbstractContextManager[Contender]:
    match name:
        case "fused" | "cuda" | "cpu":
            return ours.engine(path, frame, name)
        case "onnxruntime":
            return plain_onnxruntime(path, frame, on_gpu)
        case "eager" | "compile":
            if checkpoint is None or not installed("torch"):
                raise BackendError("it needs torch, and a model named in rs-export --list")
            from rs_bench.pytorch import pytorch

            return pytorch(checkpoint, frame, on_gpu, compiled=name == "compile")


def _onnx_file(model: str, checkpoint: Path | None, folder: Path) -> Path:
    if model in READY_MODELS or checkpoint is None:
        return READY_MODELS.get(model, Path(model))
    from rs_export.checkpoints import load_generator
    from rs_export.onnx_export import export

    export(load_generator(checkpoint), checkpoint, folder / f"{model}.onnx")
    return folder / f"{model}.onnx"


def _fp32_result(path: Path, checkpoint: Path | None, frame: Pixels, on_gpu: bool) -> Pixels:
    if on_gpu and checkpoint and installed("torch"):
        import torch

        from rs_bench.pytorch import fp32_result

        if torch.cuda.is_available():
            return fp32_result(checkpoint, frame, on_gpu)
    with Engine(path, precision="fp32", backend="cpu") as engine:
        return engine(frame)
