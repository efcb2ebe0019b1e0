"""Opens the backend that was named, or the fastest one that works here."""

import logging
import shutil
from pathlib import Path
from typing import get_args

from rs_engine.backends.contract import DevicePlan
from rs_engine.backends.cpu import cpu_plan
from rs_engine.backends.fused.plan import FusedPlan
from rs_engine.backends.onnxruntime import OnnxRuntimeCudaPlan
from rs_engine.cuda.context import Device
from rs_engine.errors import BackendError, InputError
from rs_engine.model import Model
from rs_engine.options import Backend, Precision
from rs_engine.runners.contract import Runner
from rs_engine.runners.device import DeviceRunner
from rs_engine.runners.host import HostRunner

_log = logging.getLogger(__name__)


def open_runner(
    model: Model, backend: Backend, precision: Precision, device: int | None
) -> tuple[Backend, Runner]:
    for value, choices in ((backend, get_args(Backend)), (precision, get_args(Precision))):
        if value not in choices:
            raise InputError(f"{value!r} is not one of {', '.join(choices)}")
    candidates: list[Backend] = [backend]
    if backend == "auto":
        # Naming a device asks for a GPU.
        candidates = ["fused", "cuda"] if device is not None else ["fused", "cuda", "cpu"]
    reasons = []
    for candidate in candidates:
        try:
            runner = _open(model, candidate, precision, device or 0)
        except BackendError as error:
            reasons.append(f"{candidate}: {error}")
            continue
        if candidate == "cpu" and reasons and _has_nvidia_gpu():
            _log.warning("running on the CPU, as the GPU cannot be used (%s)", "; ".join(reasons))
        return candidate, runner
    subject = "no backend can" if backend == "auto" else "that backend cannot"
    raise BackendError(f"{subject} run this model here ({'; '.join(reasons)})")


def _open(model: Model, backend: Backend, precision: Precision, ordinal: int) -> Runner:
    if backend == "cpu":
        return HostRunner(cpu_plan(model, precision), model.info)
    if backend == "tensorrt":
        raise BackendError("this release has no TensorRT backend: use fused or cuda on a GPU")
    device = Device.find(ordinal)

    def make_plan() -> DevicePlan:
        return (FusedPlan if backend == "fused" else OnnxRuntimeCudaPlan)(model, precision, device)

    return DeviceRunner(device, make_plan, model.info)


def _has_nvidia_gpu() -> bool:
    """Without the driver's bindings, whose absence may be the very thing to warn of."""
    device_files = ("/dev/nvidiactl", "/dev/nvhost-ctrl")
    return bool(shutil.which("nvidia-smi")) or any(Path(file).exists() for file in device_files)
