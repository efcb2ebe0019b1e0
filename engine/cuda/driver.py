"""Checked calls into the CUDA driver."""

from typing import Any

from rs_engine.errors import BackendError


def bindings() -> Any:
    """The driver's functions and types."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise BackendError(
            "cuda-bindings is not installed: install the cuda12 or cuda13 extra"
        ) from error
    return driver


def call(name: str, *arguments: object) -> Any:
    """Calls a driver function and returns its one result, if it has any."""
    status, *results = getattr(bindings(), name)(*arguments)
    if status:
        raise BackendError(f"{name} failed with {status.name}")
    return results[0] if results else None


def initialise() -> None:
    try:
        call("cuInit", 0)
    except RuntimeError as error:
        raise BackendError("no NVIDIA driver was found") from error
