"""Finds and reads models: the ready ones, our exports and third-party ONNX files."""

import json
import logging
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from rs_engine.config import EngineConfig, FileOptions, Precision
from rs_engine.errors import ModelError, reported_as
from rs_engine.graph.info import METADATA_KEY, ModelInfo, Task
from rs_engine.models.conventions import checked_scale, with_conventions
from rs_engine.models.files import find_file, parse
from rs_engine.models.model import Model, StoredModel, digest
from rs_engine.selection.halo import SEAMLESS
from rs_engine.system import cache

if TYPE_CHECKING:
    import onnx

_log = logging.getLogger(__name__)
_PROBE_REVISION = "2"  # raise it when the probe would describe some model differently


def load_model(name: str | PathLike[str], precision: Precision = "auto") -> Model:
    """The model with its description. A file that carries none is probed, once."""
    path = find_file(name, precision)
    with reported_as(ModelError, f"cannot read {path}"):
        content = path.read_bytes()
    model = _described(path, content)
    if model.info.task not in get_args(Task):
        raise ModelError(
            f"{path} is for the task {model.info.task!r}, which this release cannot run"
        )
    if model.info.halo_error > SEAMLESS:
        _log.warning(
            "%s looks further than its %d px halo: tiles may differ by %.1f levels at seams",
            *(path.name, model.info.halo, model.info.halo_error),
        )
    return model


def as_configured(model: Model, config: EngineConfig) -> Model:
    """In the caller's band order and at the output scale, both folded into its graph."""
    scale, most = checked_scale(model.info, config.output_scale), model.info.scale
    if not config.bgr and scale == most:
        return model

    def folded() -> bytes:
        from rs_engine.selection.odd_scales import at_scale  # late, as it imports ONNX

        given = at_scale(model, scale) if most % scale else model
        return with_conventions(given, bgr=config.bgr, scale=scale).proto.SerializeToString()

    passes = digest(Path(__file__).with_name("odd_scales.py").read_bytes())
    content = model.derived(f"bgr {config.bgr}, scale {scale}, {passes}", folded)
    info = replace(model.info, scale=scale)
    return StoredModel(content, digest(content), info, model.precision)


def with_output_scale(
    config: EngineConfig, options: FileOptions, scale: float | None
) -> tuple[EngineConfig, FileOptions]:
    """A whole scale is folded into the model, which is faster. A file job does any."""
    if scale is not None and options.resolution is None:
        own = _described(path := find_file(config.model, config.precision), path.read_bytes())
        if scale in range(1, own.info.scale + 1):
            return replace(config, output_scale=int(scale)), options
    return config, replace(options, output_scale=scale)


def _described(path: Path, content: bytes) -> Model:
    own = digest(content)
    key = ["described", _PROBE_REVISION, own]
    if facts := cache.read(key):
        precision, info = json.loads(facts)
        return StoredModel(content, own, ModelInfo.from_json(info), precision)
    proto = parse(path)
    stored = {entry.key: entry.value for entry in proto.metadata_props}.get(METADATA_KEY)
    model = Model(proto, ModelInfo.from_json(stored or _probed(proto)))
    if model.digest != own:  # it was converted, or has weights in other files
        return model
    cache.write(key, json.dumps([model.precision, model.info.to_json()]).encode())
    return StoredModel(content, own, model.info, model.precision)


def _probed(proto: "onnx.ModelProto") -> bytes:
    from rs_engine.selection.probe import describe

    key = ["probe", _PROBE_REVISION, digest(proto.SerializeToString())]
    return cache.cached(key, lambda: describe(proto).to_json().encode())
