"""Opens a built model where it will serve or, failing that, on a CPU that simulates it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from rs_engine.backends.contract import BYTES
from rs_engine.backends.tensorrt.builder import Recipe, Target
from rs_engine.backends.tensorrt.plan import TensorRtPlan
from rs_engine.config import DEFAULT_MIN_PSNR, Backend, EngineConfig, Precision
from rs_engine.errors import BackendError, DriftError
from rs_engine.models.model import Model
from rs_engine.pipeline import budget
from rs_engine.pipeline.pipeline import Pipeline
from rs_engine.selection.drift import simulated_pipeline
from rs_engine.selection.opening import open_pipeline


@dataclass(frozen=True)
class Settings:
    """What to build, and what will serve it."""

    precision: Precision
    backend: Backend = "auto"
    tile: int | None = None
    device: int | None = None
    target: int | None = None  # the capability to build for, in place of a GPU here
    min_psnr: float = DEFAULT_MIN_PSNR


@dataclass(frozen=True)
class Served:
    """A built model on a pipeline: a real one, or the CPU's simulation of it."""

    model: Model
    pipeline: Pipeline
    description: str
    is_real: bool
    recipe: Recipe | None  # of a TensorRT plan


@contextmanager
def serving(model: Model, settings: Settings) -> Iterator[Served]:
    model = Model(model.proto, replace(model.info, min_psnr=settings.min_psnr))
    served = _open(model, settings)
    with closing(served.pipeline):
        yield served


def _open(model: Model, settings: Settings) -> Served:
    precision = settings.precision
    config = EngineConfig(
        backend=settings.backend, precision=precision, tile=settings.tile, device=settings.device
    )
    if settings.target:
        target = Target(settings.target)
        largest = budget.on_device(model.info, target.memory, config)
        ahead = Recipe(model, precision, BYTES, largest, target)
        return _simulated(model, ahead if settings.backend != "fused" else None)
    try:
        backend, pipeline = open_pipeline(model, config)
    except BackendError as error:
        any_will_do = settings.backend in ("auto", "cpu") and settings.device is None
        if precision == "fp16" and any_will_do and not isinstance(error, DriftError):
            return _simulated(model, None)
        raise
    with pipeline.runner.using_plan() as plan:
        recipe = plan.recipe if isinstance(plan, TensorRtPlan) else None
    return Served(
        model, pipeline, f"{pipeline.runner.device_name}, backend {backend}", True, recipe
    )


def _simulated(model: Model, recipe: Recipe | None) -> Served:
    pipeline = simulated_pipeline(model)
    return Served(model, pipeline, f"the CPU, simulating {model.precision}", False, recipe)
