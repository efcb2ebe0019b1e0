"""Checked calls into the CUDA driver."""

from typing import Any

from rs_engine.errors import BackendError


class DriverError(BackendError):
    """A driver call that failed, and the name of its status."""

    def __init__(self, call: str, status: str) -> None:
        super().__init__(call, status)
        self.call, self.status = call, status

    def __str__(self) -> str:
        return f"{self.call} failed with {self.status}"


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
    """Calls a driver function and returns its results, unwrapped if there is one."""
    try:
        results = getattr(bindings(), name)(*arguments)
    except RuntimeError as error:  # the bindings found no such function, or no driver at all
        if name == "cuInit":
            raise BackendError("no NVIDIA driver was found") from error
        raise BackendError(
            f"the NVIDIA driver has no {name}: cuda-bindings 13 needs driver 580, so update the "
            "driver or install the cuda12 extra"
        ) from error
    return _checked(name, *results)


def _checked(name: str, status: Any, *results: object) -> Any:
    if status:
        raise DriverError(name, status.name)
    return results[0] if len(results) == 1 else list(results)


def version() -> int:
    return int(call("cuDriverGetVersion"))


def has_finished(stream: object) -> bool:
    (status,) = bindings().cuStreamQuery(stream)
    if status.name != "CUDA_ERROR_NOT_READY":
        _checked("cuStreamQuery", status)
    return not status


def end_capture(stream: object) -> Any:
    """The graph, or None if the capture was invalidated."""
    status, *graph = bindings().cuStreamEndCapture(stream)
    if status.name == "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED":
        return None
    return _checked("cuStreamEndCapture", status, *graph)


def initialise() -> None:
    """Starts the driver, and refuses bindings that are too new for it."""
    call("cuInit", 0)
    needed = getattr(bindings(), "CUDA_VERSION", 0) // 1000
    if (found := version() // 1000) < needed:
        raise BackendError(
            f"cuda-bindings {needed} needs a driver for CUDA {needed} (580 or later for 13), and "
            f"this one is for CUDA {found}: update it, or install the cuda12 or jetson extra"
        )
