"""Finds a model's file, among the ready ones or by its path, and parses it."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from rs_engine.config import READY_NAMES, Precision
from rs_engine.errors import ModelError, reported_as

if TYPE_CHECKING:
    import onnx

READY_MODELS = {name: Path(__file__).with_name("ready") / f"{name}.onnx" for name in READY_NAMES}

_OLDEST_OPSET = 11  # the graph passes write operators in this form


def find_file(name: str | PathLike[str], precision: Precision) -> Path:
    """A ready model comes in a calibrated INT8 form too, which `precision` picks."""
    path = Path(name)
    if isinstance(name, str) and name in READY_MODELS:
        path = READY_MODELS[name].with_suffix(".int8.onnx" if precision == "int8" else ".onnx")
    if not path.is_file():
        raise ModelError(
            f"there is no model {name}: give {', '.join(READY_MODELS)} or an ONNX file, "
            "such as one from rs-export"
        )
    return path


def parse(path: Path) -> "onnx.ModelProto":
    import onnx.version_converter

    unreadable = f"{path} is not a readable ONNX file (rs-export --weights converts checkpoints)"
    with reported_as(ModelError, unreadable):
        proto = onnx.load(path, format="protobuf")
        opsets = {entry.domain or "ai.onnx": entry.version for entry in proto.opset_import}
        if "ai.onnx" not in opsets:
            raise ValueError("it holds no graph")
        if opsets["ai.onnx"] < _OLDEST_OPSET:
            return onnx.version_converter.convert_version(proto, _OLDEST_OPSET)
    return proto
