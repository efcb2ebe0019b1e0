"""The engines that a worker process keeps between tasks."""

import threading
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from distributed import get_worker

from rs_engine.config import Devices, EngineConfig
from rs_engine.cuda.context import find_devices
from rs_engine.engine import Engine
from rs_engine.errors import BackendError
from rs_engine.graph.info import ModelInfo
from rs_engine.models.files import READY_MODELS
from rs_engine.selection.loading import load_model

LOCAL_WORKER = "rs-engine-local"  # the resource that marks the workers of --workers

_KEPT = 2  # an upscaler and a cloud model
_opening = threading.Lock()


@dataclass(frozen=True)
class RemoteEngine:
    """An engine, as it travels to workers. `digest` tells its file from earlier versions."""

    config: EngineConfig
    digest: str

    @classmethod
    def of(cls, config: EngineConfig) -> tuple["RemoteEngine", ModelInfo]:
        """With its model's description. A model that cannot be read fails here, just once."""
        loaded = load_model(config.model, config.precision)
        if not (isinstance(config.model, str) and config.model in READY_MODELS):
            config = replace(config, model=str(Path(config.model).absolute()))
        return cls(config, loaded.digest), loaded.info

    def engine(self) -> Engine:
        with _opening:
            return _opened(self)


@lru_cache(_KEPT)
def _opened(wanted: RemoteEngine) -> Engine:
    """The worker's engine. One that is dropped from here closes itself once no task uses it."""
    return Engine(wanted.config, device=_own_device(wanted.config))


def _own_device(wanted: EngineConfig) -> Devices:
    """The GPUs to use. The workers of one machine's own cluster take its GPUs in turn."""
    try:
        worker = get_worker()
        if LOCAL_WORKER not in worker.state.total_resources or wanted.backend == "cpu":
            return wanted.device
        gpus = find_devices("all" if wanted.device is None else wanted.device)
    except (ValueError, BackendError):  # it is no worker, or has no GPU
        return wanted.device
    ordinal = gpus[int(str(worker.name)) % len(gpus)].ordinal
    return ordinal if ordinal or wanted.device is not None else None
