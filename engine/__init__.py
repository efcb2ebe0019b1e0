"""Tiled upscaling of drone and satellite imagery. This package never imports torch."""

from typing import TYPE_CHECKING

from rs_engine.errors import (
    BackendError,
    DriftError,
    EngineError,
    InputError,
    ModelError,
    NumericError,
    OutputError,
)

if TYPE_CHECKING:
    from rs_engine.engine import Engine

__all__ = [
    "BackendError",
    "DriftError",
    "Engine",
    "EngineError",
    "InputError",
    "ModelError",
    "NumericError",
    "OutputError",
]


def __getattr__(name: str) -> object:
    # Late, so that a command's --help does not wait for NumPy and ONNX.
    if name == "Engine":
        from rs_engine.engine import Engine

        return Engine
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
