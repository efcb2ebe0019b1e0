"""Opens the backend and precision that were named, or the fastest that work here."""

import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rs_engine.backends.contract import Candidate, PlanRequest
from rs_engine.config import Backend, EngineConfig, Precision
from rs_engine.cuda.context import HOPPER, Device, find_devices
from rs_engine.errors import BackendError, DriftError
from rs_engine.models.model import Model
from rs_engine.pipeline import budget
from rs_engine.pipeline.pipeline import Pipeline
from rs_engine.pipeline.runners.contract import Runner
from rs_engine.pipeline.runners.device import DeviceRunner
from rs_engine.pipeline.runners.host import HostRunner
from rs_engine.pipeline.runners.multi_gpu import MultiGpuRunner
from rs_engine.pixels import DType, Shape
from rs_engine.selection import backend_timing, registry
from rs_engine.selection.first_load import FirstLoadCheck

_log = logging.getLogger(__name__)


class Opened(NamedTuple):
    """A ready pipeline and the backend that it runs on. The caller closes it."""

    backend: Backend
    pipeline: Pipeline


class Search:
    """Tries backends and precisions for one dtype of pixels, and keeps why each was passed over."""

    def __init__(self, model: Model, config: EngineConfig, dtype: DType) -> None:
        self._model, self._config, self._check = model, config, FirstLoadCheck(model, dtype)
        self._reasons: dict[str, BackendError] = {}
        self._checks: dict[Runner, Callable[[FirstLoadCheck], None]] = {}
        self._serving: Sequence[Runner] = ()

    def open(self) -> Opened:
        gpus = self._find_gpus()
        if gpus and (opened := self._on_gpus(gpus)):
            return opened
        is_auto = self._config.backend == "auto"
        # Naming a device asks for a GPU.
        if not (is_auto and self._config.device is not None) and (opened := self._on_cpu()):
            if is_auto and (gpus or _has_nvidia_gpu()):
                self._reasons.pop(opened.backend, None)
                _log.warning("running on the CPU, as the GPU cannot be used (%s)", self._listed())
            return opened
        drifted = any(isinstance(reason, DriftError) for reason in self._reasons.values())
        message = f"cannot use {self._listed()}"
        if is_auto:
            message = f"no backend can run this model here ({self._listed()})"
        raise DriftError(message) if drifted else BackendError(message)

    def recheck(self, dtype: DType) -> None:
        """Checks the plans that were chosen on another dtype."""
        check = FirstLoadCheck(self._model, dtype)
        for runner in self._serving:
            self._checks[runner](check)

    def _names(self, *, on_gpu: bool) -> list[Backend]:
        return [n for n in registry.names(on_gpu=on_gpu) if self._config.backend in ("auto", n)]

    def _precisions(self, fastest: Precision) -> list[Precision]:
        """A lower precision that draws a wrong picture gives way to FP32."""
        asked = self._config.precision
        return list(dict.fromkeys([fastest, "fp32"])) if asked == "auto" else [asked]

    def _find_gpus(self) -> list[Device]:
        try:
            return find_devices(self._config.device) if self._names(on_gpu=True) else []
        except BackendError as error:
            self._reasons["GPU" if self._config.backend == "auto" else self._config.backend] = error
            return []

    def _on_gpus(self, gpus: Sequence[Device]) -> Opened | None:
        """Opens a runner on each GPU. They share a precision and a tile size, not a backend."""
        memory = min(gpu.memory for gpu in gpus)
        largest = budget.on_device(self._model.info, memory, self._config)
        for precision in self._precisions("fp16"):
            with ExitStack() as undo:
                found: list[tuple[Backend, DeviceRunner]] = []
                for gpu in gpus:
                    if not (
                        best := self._on_gpu(PlanRequest(self._model, precision, largest, gpu))
                    ):
                        break
                    undo.callback(best[1].close)
                    found.append(best)
                else:
                    undo.pop_all()
                    self._serving = runners = [runner for _, runner in found]
                    runner = MultiGpuRunner(runners) if len(runners) > 1 else runners[0]
                    return self._chosen(found[0][0], runner, largest)
        return None

    def _on_gpu(self, request: PlanRequest) -> tuple[Backend, DeviceRunner] | None:
        def open_(backend: Backend) -> DeviceRunner | None:
            runner = self._open(backend, request)
            assert runner is None or isinstance(runner, DeviceRunner)
            return runner

        names = self._names(on_gpu=True)
        if len(names) > 1 and request.gpu.capability != HOPPER:  # on which `fused` leads
            return backend_timing.fastest(names, open_, request)
        return next(((name, runner) for name in names if (runner := open_(name))), None)

    def _on_cpu(self) -> Opened | None:
        info = self._model.info
        for backend in self._names(on_gpu=False):
            largest = budget.on_cpu(info, self._config)
            # BF16's rounding is as large as the texture of a dark, raw scene.
            for precision in self._precisions("fp32" if info.task == "clouds" else "bf16"):
                if runner := self._open(backend, PlanRequest(self._model, precision, largest)):
                    self._serving = [runner]
                    return self._chosen(backend, runner, largest)
        return None

    def _open(self, backend: Backend, request: PlanRequest) -> Runner | None:
        """A runner on the backend's first candidate that opens and passes the check, or None."""
        try:
            *preferred, last = registry.BACKENDS[backend].candidates(request)
            # Unasked, BF16 must also keep local means, which its rounding of the picture can move.
            is_unasked = (self._config.precision, request.precision) == ("auto", "bf16")
            last = last._replace(is_shortcut=last.is_shortcut or is_unasked)
            for candidate in preferred:
                try:
                    return self._checked_runner(candidate, request)
                except BackendError as error:
                    level = logging.INFO if candidate.is_shortcut else logging.WARNING
                    _log.log(level, "passing over %s's %s: %s", backend, candidate.name, str(error))
            return self._checked_runner(last, request)
        except DriftError as error:
            if last.is_shortcut:
                _log.info("passing over %s in %s: %s", backend, request.precision, str(error))
            else:
                self._reasons[f"{backend} in {request.precision}"] = error
        except BackendError as error:
            self._reasons.setdefault(backend, error)
        return None

    def _checked_runner(self, candidate: Candidate, request: PlanRequest) -> Runner:
        config, info, gpu = self._config, self._model.info, request.device
        runner: Runner = (
            DeviceRunner(gpu, candidate.open, info, config.slots, config.memory_limit)
            if gpu
            else HostRunner(candidate.open(), self._model.info)
        )
        pipeline = Pipeline(runner, info, request.largest)
        self._checks[runner] = check = partial(_require, candidate, pipeline, gpu)
        try:
            check(self._check)
        except BaseException:
            runner.close()
            raise
        return runner

    def _chosen(self, backend: Backend, runner: Runner, largest: Shape) -> Opened:
        del self._check  # it holds the CPU's reference plan
        self._checks = {serving: self._checks[serving] for serving in self._serving}
        for passed, reason in self._reasons.items():
            if isinstance(reason, DriftError):
                _log.warning("passing over %s: %s", passed, str(reason))
        return Opened(backend, Pipeline(runner, self._model.info, largest))

    def _listed(self) -> str:
        return "; ".join(f"{name}: {reason}" for name, reason in self._reasons.items())


def _require(
    candidate: Candidate, pipeline: Pipeline, gpu: Device | None, check: FirstLoadCheck
) -> None:
    if check.dtype not in candidate.reference_for:
        check.require(pipeline, gpu, is_shortcut=candidate.is_shortcut)


def _has_nvidia_gpu() -> bool:
    """Whether there is one, found without the bindings, whose absence may be what to warn of."""
    device_files = ("/dev/nvidiactl", "/dev/nvhost-ctrl")
    return bool(shutil.which("nvidia-smi")) or any(Path(file).exists() for file in device_files)
