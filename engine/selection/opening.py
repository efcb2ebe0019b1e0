"""Opens an engine's pipeline, and the stand-ins that it may come to need."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from rs_engine.backends.contract import BYTES, FLOATS
from rs_engine.config import EngineConfig, check_choice
from rs_engine.errors import BackendError, ModelError
from rs_engine.models.model import Model
from rs_engine.pipeline.pipeline import Pipeline
from rs_engine.pixels import DType
from rs_engine.selection import registry
from rs_engine.selection.search import Opened, Search

_log = logging.getLogger(__name__)


def open_pipeline(model: Model, config: EngineConfig) -> Opened:
    check_choice(config.backend, ["auto", *registry.BACKENDS])
    if config.precision == "int8" != model.precision:
        raise ModelError("INT8 needs a calibrated model: make one with rs-build --precision int8")
    if model.precision == "int8":
        if config.precision not in ("auto", "int8"):
            raise ModelError(
                f"this is an INT8 model: for {config.precision}, give the one it was built from"
            )
        config = replace(config, precision="int8")
    search = Search(model, config, BYTES)
    backend, pipeline = search.open()
    return Opened(backend, replace(pipeline, fallbacks=_Fallbacks(model, config, search.recheck)))


class _Fallbacks:
    """The second pipelines of one engine, for float pixels and for tiles that overflow."""

    def __init__(
        self, model: Model, config: EngineConfig, recheck: Callable[[DType], None]
    ) -> None:
        self._model, self._config, self._recheck = model, config, recheck
        self._opened: dict[str, Pipeline | None] = {}
        self._lock, self._is_closed = threading.RLock(), False

    def for_floats(self) -> Pipeline | None:
        return self._once("floats", self._open_for_floats)

    def in_fp32(self) -> Pipeline | None:
        return self._once("fp32", self._open_in_fp32) if self._config.precision == "auto" else None

    def close(self) -> None:
        with self._lock, ExitStack() as stack:
            self._is_closed = True
            for pipeline in filter(None, self._opened.values()):
                stack.callback(pipeline.runner.close)

    def _once(self, name: str, open_: Callable[[], Pipeline | None]) -> Pipeline | None:
        with self._lock:
            if self._is_closed:
                raise BackendError("the engine is closed")
            if name not in self._opened:
                self._opened[name] = open_()
            return self._opened[name]

    def _open_for_floats(self) -> Pipeline | None:
        try:
            self._recheck(FLOATS)
        except BackendError as error:
            _log.warning("finding another plan for deep and float pixels: %s", str(error))
            pipeline = Search(self._model, self._config, FLOATS).open().pipeline
            return replace(pipeline, fallbacks=_ForOverflowAlone(self))
        return None

    def _open_in_fp32(self) -> Pipeline | None:
        exact = replace(self._config, precision="fp32", tile=None, batch=None, slots=1)
        try:
            backend, pipeline = Search(self._model, exact, BYTES).open()
        except BackendError:
            if self._config.backend != "auto":
                return None  # one that was named is never replaced
            backend, pipeline = Search(self._model, replace(exact, backend="cpu"), BYTES).open()
        _log.warning("some tiles overflow; they are run again in fp32, on the %s backend", backend)
        return pipeline


class _ForOverflowAlone(NamedTuple):
    """The fallbacks of a pipeline that is itself the one for floats."""

    owner: _Fallbacks

    def for_floats(self) -> None:
        return None

    def in_fp32(self) -> Pipeline | None:
        return self.owner.in_fp32()

    def close(self) -> None:
        """Its owner closes everything."""
