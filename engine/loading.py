"""Finds and reads models: the ready ones, our exports and third-party ONNX files."""

import logging
from os import PathLike
from pathlib import Path
from typing import get_args

import onnx
from onnx import version_converter

from rs_engine import probe
from rs_engine.cache import cached
from rs_engine.errors import ModelError, reported_as
from rs_engine.halo import SEAMLESS
from rs_engine.model import Model, digest
from rs_engine.model_info import METADATA_KEY, ModelInfo, Task
from rs_engine.options import Precision

_log = logging.getLogger(__name__)
_OLDEST_OPSET = 11  # the graph passes write operators in this form
READY_MODELS = {
    name: Path(__file__).with_name("models") / f"{name}.onnx"
    for name in ("compact", "tiny", "cloud_gan")
}


def load_model(name: str | PathLike[str], precision: Precision = "auto") -> Model:
    """A ready model comes in a calibrated INT8 form too, which `precision` picks."""
    path = Path(name)
    if isinstance(name, str) and name in READY_MODELS:
        path = READY_MODELS[name].with_suffix(".int8.onnx" if precision == "int8" else ".onnx")
    if not path.is_file():
        raise ModelError(
            f"there is no model {name}: give {', '.join(READY_MODELS)} or an ONNX file, "
            "such as one from rs-export"
        )
    unreadable = f"{path} is not a readable ONNX file (rs-export --weights converts checkpoints)"
    with reported_as(ModelError, unreadable):
        proto = onnx.load(path, format="protobuf")
        opsets = {entry.domain or "ai.onnx": entry.version for entry in proto.opset_import}
        if "ai.onnx" not in opsets:
            raise ValueError("it holds no graph")
        if opsets["ai.onnx"] < _OLDEST_OPSET:
            proto = version_converter.convert_version(proto, _OLDEST_OPSET)
    stored = {entry.key: entry.value for entry in proto.metadata_props}.get(METADATA_KEY)
    info = ModelInfo.from_json(stored or _probed(proto))
    if info.task not in get_args(Task):
        raise ModelError(f"{path} is for the task {info.task!r}, which this release cannot run")
    if info.halo_error > SEAMLESS:
        _log.warning(
            "%s looks further than its %d px halo: tiles may differ by %.1f levels at seams",
            *(path.name, info.halo, info.halo_error),
        )
    return Model(proto, info)


def _probed(proto: onnx.ModelProto) -> bytes:
    key = ["probe", probe.REVISION, digest(proto)]
    return cached(key, lambda: probe.describe(proto).to_json().encode())
