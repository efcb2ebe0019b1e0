"""What this machine has. The inference libraries are imported with their telemetry off."""

import importlib
import importlib.metadata
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from rs_engine.errors import BackendError, InputError

THREADS_VARIABLE = "RS_ENGINE_THREADS"
FATAL_ONLY = 4  # ONNX Runtime's errors reach the caller as exceptions
_importing = threading.Lock()


def stated_threads() -> int | None:
    text = os.environ.get(THREADS_VARIABLE)
    if text and not (text.isdecimal() and int(text)):
        raise InputError(f"{THREADS_VARIABLE} is a number of threads, not {text!r}")
    return int(text) if text else None


def cores() -> int:
    """How many cores this process may use."""
    if stated := stated_threads():
        return stated
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def versions(packages: Iterable[str]) -> dict[str, str]:
    """The version of each of these distributions that is installed."""
    found = {}
    for package in packages:
        with suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def release(version: str) -> tuple[int, ...]:
    """A version's numbers, which can be compared."""
    return tuple(map(int, re.findall(r"\d+", version)))


def onnxruntime() -> Any:
    if not installed("onnxruntime"):
        raise BackendError(
            "ONNX Runtime is not installed: install the export, cuda12 or cuda13 extra"
        )
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    ours = "onnxruntime" not in sys.modules
    library = importlib.import_module("onnxruntime")
    if ours:
        library.set_default_logger_severity(FATAL_ONLY)
    library.disable_telemetry_events()  # in case the host imported it first
    return library


def openvino() -> Any:
    with _importing:
        if "openvino" in sys.modules:
            return sys.modules["openvino"]
        # When its telemetry package cannot be imported, OpenVINO uses a stub of its own.
        modules: dict[str, Any] = sys.modules
        hidden = modules.get("openvino_telemetry")
        modules["openvino_telemetry"] = None
        try:
            return importlib.import_module("openvino")
        finally:
            del modules["openvino_telemetry"]
            if hidden is not None:
                modules["openvino_telemetry"] = hidden
