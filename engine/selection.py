"""Opens the backend and precision that were named, or the fastest that work here."""

import logging
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

from rs_engine import budget
from rs_engine.backends.contract import DevicePlan
from rs_engine.backends.cpu import CpuPlan
from rs_engine.backends.fused.plan import FusedPlan
from rs_engine.backends.onnxruntime import OnnxRuntimeCudaPlan
from rs_engine.backends.tensorrt.plan import TensorRtPlan
from rs_engine.cuda.context import Device
from rs_engine.drift import check_on_first_load
from rs_engine.errors import BackendError, DriftError, InputError, ModelError
from rs_engine.model import Model
from rs_engine.model_info import Task
from rs_engine.options import Backend, Precision
from rs_engine.pipeline import Pipeline
from rs_engine.runners.device import DeviceRunner
from rs_engine.runners.host import HostRunner

_log = logging.getLogger(__name__)
_HOPPER = 90


def open_pipeline(
    model: Model,
    backend: Backend,
    precision: Precision,
    tile: int | None = None,
    device: int | None = None,
    memory_limit: int | None = None,
) -> tuple[Backend, Pipeline]:
    """The caller closes the pipeline's runner."""
    _check_request(model, backend, precision)
    if model.precision == "int8":
        precision = "int8"
    reasons: dict[str, BackendError] = {}
    gpu = None
    if backend != "cpu":
        try:
            gpu = Device.find(device or 0)
        except BackendError as error:
            reasons["GPU" if backend == "auto" else backend] = error
    # Naming a device asks for a GPU.
    allow_cpu = backend == "cpu" or (backend == "auto" and device is None)
    for name, form in _candidates(backend, precision, gpu, allow_cpu, model.info.task):
        try:
            pipeline = _open(model, name, form, tile, None if name == "cpu" else gpu, memory_limit)
        except BackendError as error:
            if isinstance(error, DriftError):
                reasons[f"{name} in {form}"] = error
            else:
                reasons.setdefault(name, error)
            continue
        for passed, reason in reasons.items():
            if isinstance(reason, DriftError):
                _log.warning("passing over %s: %s", passed, str(reason))
        if name == "cpu" and backend == "auto" and (gpu or _has_nvidia_gpu()):
            reasons.pop("cpu", None)
            _log.warning("running on the CPU, as the GPU cannot be used (%s)", _listed(reasons))
        return name, pipeline
    drifted = any(isinstance(reason, DriftError) for reason in reasons.values())
    subject = "no backend can" if backend == "auto" else "that backend cannot"
    message = f"{subject} run this model here ({_listed(reasons)})"
    raise DriftError(message) if drifted else BackendError(message)


def _check_request(model: Model, backend: Backend, precision: Precision) -> None:
    for value, choices in ((backend, get_args(Backend)), (precision, get_args(Precision))):
        if value not in choices:
            raise InputError(f"{value!r} is not one of {', '.join(choices)}")
    if precision == "int8" != model.precision:
        raise ModelError("INT8 needs a calibrated model: make one with rs-build --precision int8")
    if model.precision == "int8" and precision not in ("auto", "int8"):
        raise ModelError(f"this is an INT8 model: for {precision}, give the one it was built from")


def _candidates(
    backend: Backend, precision: Precision, gpu: Device | None, allow_cpu: bool, task: Task
) -> list[tuple[Backend, Precision]]:
    """Fastest first. A lower precision that draws a wrong picture gives way to FP32."""
    on_gpu: list[Backend] = [] if gpu is None else [backend]
    if gpu and backend == "auto":
        tuned = gpu.capability == _HOPPER
        on_gpu = ["fused", "tensorrt", "cuda"] if tuned else ["tensorrt", "fused", "cuda"]
    gpu_forms: list[Precision] = ["fp16", "fp32"] if precision == "auto" else [precision]
    cpu_forms: list[Precision] = ["bf16", "fp32"] if precision == "auto" else [precision]
    if (task, precision) == ("clouds", "auto"):
        cpu_forms = ["fp32"]  # BF16's rounding is as large as the texture of a dark, raw scene
    found: list[tuple[Backend, Precision]] = [(b, form) for form in gpu_forms for b in on_gpu]
    return [*found, *(("cpu", form) for form in cpu_forms if allow_cpu)]


def _open(
    model: Model,
    backend: Backend,
    precision: Precision,
    tile: int | None,
    gpu: Device | None,
    limit: int | None,
) -> Pipeline:
    info = model.info
    if gpu is None:
        pipeline = Pipeline(
            HostRunner(CpuPlan(model, precision)), info, budget.on_cpu(info, tile, limit)
        )
        if precision == "fp32":
            return pipeline  # this is the reference
    else:
        largest = budget.on_device(info, gpu.memory, tile, limit)
        plans: dict[Backend, Callable[[], DevicePlan]] = {
            "fused": partial(FusedPlan, model, precision, gpu),
            "cuda": partial(OnnxRuntimeCudaPlan, model, precision, gpu),
            "tensorrt": partial(TensorRtPlan, model, precision, gpu, largest),
        }
        pipeline = Pipeline(DeviceRunner(gpu, plans[backend], info, limit), info, largest)
    try:
        check_on_first_load(model, pipeline)
    except BaseException:
        pipeline.runner.close()
        raise
    return pipeline


def _listed(reasons: dict[str, BackendError]) -> str:
    return "; ".join(f"{name}: {reason}" for name, reason in reasons.items())


def _has_nvidia_gpu() -> bool:
    """Without the driver's bindings, whose absence may be the very thing to warn of."""
    device_files = ("/dev/nvidiactl", "/dev/nvhost-ctrl")
    return bool(shutil.which("nvidia-smi")) or any(Path(file).exists() for file in device_files)
