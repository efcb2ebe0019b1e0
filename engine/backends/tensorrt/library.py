"""Finds TensorRT, and turns what it only logs into errors."""

import importlib
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from logging.handlers import BufferingHandler
from typing import Any

from rs_engine.errors import BackendError, reported_as
from rs_engine.system.libraries import installed

_log = logging.getLogger(__name__)
_OLDEST = (10, 3)
_logging_lock = threading.RLock()


@dataclass(frozen=True)
class Library:
    api: Any  # the tensorrt or tensorrt_rtx module
    polygraphy: Any  # polygraphy.backend.trt
    rtx: bool

    @property
    def name(self) -> str:
        return f"TensorRT{' for RTX' * self.rtx} {self.api.__version__}"


@cache
def load() -> Library:
    """TensorRT proper if it is installed. Polygraphy can drive only one kind in a process."""
    if not installed("polygraphy") or not (installed("tensorrt") or installed("tensorrt_rtx")):
        raise BackendError(
            "TensorRT is not installed: see docs/tensorrt.md, or install the rtx extra"
        )
    if not installed("tensorrt"):
        os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
    with reported_as(BackendError, "TensorRT cannot be loaded"):
        rtx = bool(importlib.import_module("polygraphy.config").USE_TENSORRT_RTX)
        api = importlib.import_module("tensorrt_rtx" if rtx else "tensorrt")
        library = Library(api, importlib.import_module("polygraphy.backend.trt"), rtx)
    if not rtx and tuple(map(int, api.__version__.split(".")[:2])) < _OLDEST:
        raise BackendError(f"it needs TensorRT 10.3 or later, not {api.__version__}")
    return library


@contextmanager
def logged_errors(context: str, *, verbose: bool = False) -> Iterator[list[logging.LogRecord]]:
    """Keeps the library from printing, and puts the first error that it logged into ours.

    It gives the log's records.
    """
    from polygraphy.logger import G_LOGGER

    records = BufferingHandler(capacity=1 << 30)
    collector = logging.Logger("polygraphy")
    collector.addHandler(records)
    with _logging_lock:
        settings: dict[str, object] = {
            "use_python_logging_system": True,
            "python_logger": collector,
            "colors": False,
        }
        settings |= {"module_severity": G_LOGGER.EXTRA_VERBOSE} if verbose else {}
        before = {name: getattr(G_LOGGER, name, None) for name in settings}
        for name, value in settings.items():
            setattr(G_LOGGER, name, value)
        try:
            yield records.buffer
        except Exception as error:
            causes = [r.getMessage() for r in records.buffer if r.levelno >= logging.ERROR]
            raise BackendError(
                f"{context}: {' '.join(str([*causes, error][0]).split())}"
            ) from error
        finally:
            for name, old in before.items():
                setattr(G_LOGGER, name, old)
            for record in records.buffer:
                _log.debug("%s", record.getMessage())
