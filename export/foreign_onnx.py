"""Stores what a user states of somebody else's ONNX model in its graph and its description."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from rs_engine.backends.cpu import cpu_library
from rs_engine.errors import BackendError, InputError, ModelError
from rs_engine.graph.footprint import with_footprint
from rs_engine.graph.info import METADATA_KEY, MOST_OVERLAP, ModelInfo
from rs_engine.graph.nodes import Writer
from rs_engine.models.files import parse
from rs_engine.models.model import Model, digest
from rs_engine.pictures.bands import COLOUR_NAMES, common_name
from rs_engine.pictures.patterns import texture
from rs_engine.pixels import Pixels, round_up
from rs_engine.selection import probe
from rs_engine.system.atomic import atomic_path

_CLOUD_HALO = 64  # it cannot be measured on a picture with no cloud in it
_OVERLAP = 0.2  # of a fixed window
_TRIAL_SIDE = 64
_UNIT = (0.0, 1.0)


@dataclass(frozen=True)
class Stated:
    """What a model's own file does not say."""

    value_range: Sequence[float] | None = None  # black and white, before any normalisation
    bands: Sequence[str] = ()  # in the model's order
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    classes: Sequence[str] = ()  # of a cloud model's outputs, in order
    reflectance: bool | None = None  # by default, if it takes bands beyond the colours
    overlap: float | None = None  # the share of a cloud model's fixed window that the next has too


def adopt(source: Path, stated: Stated, path: Path) -> ModelInfo:
    """Writes a copy of `source` that runs as it is."""
    proto = parse(source)
    if any(entry.key == METADATA_KEY for entry in proto.metadata_props):
        raise ModelError(f"{source} is already described: start from its maker's file")
    info, names = probe.declared(proto), [common_name(name) for name in stated.bands]
    _check(stated, names, info.bands)
    if stated.overlap is not None and not (stated.classes and info.fixed_size):
        raise InputError("--overlap is for a cloud model that takes one size only")
    model = Model(proto, info)
    is_rgb = sorted(names) == sorted(COLOUR_NAMES)
    order = [COLOUR_NAMES.index(name) for name in names] if is_rgb else [*range(info.bands)]
    make = _cloud_model if stated.classes else _upscaler
    model = make(model, stated, order)
    more_bands = bool(set(names) - set(COLOUR_NAMES))
    info = replace(
        model.info,
        band_names=() if is_rgb else tuple(names),
        takes_reflectance=more_bands if stated.reflectance is None else stated.reflectance,
        provenance={"checkpoint": source.name, "checkpoint_sha256": digest(source.read_bytes())},
    )
    with atomic_path(path) as draft:
        draft.write_bytes(Model(model.proto, info).to_bytes())
    return info


def _check(stated: Stated, names: Sequence[str], bands: int) -> None:
    for option, values in (("--bands", names), ("--mean", stated.mean), ("--std", stated.std)):
        if values and len(values) != bands:
            raise InputError(f"the model takes {bands} bands, and {option} has {len(values)}")
    if len(set(names)) < len(names) or not all(names):
        raise InputError("--bands takes a different name for each, such as blue,green,red,nir")
    if not all(value > 0 for value in stated.std or ()):
        raise InputError("each value of --std is above 0")
    if (ends := stated.value_range) and not (len(ends) == 2 and ends[0] < ends[1]):
        raise InputError("a range is the value of black, then the higher one of white")
    if stated.overlap is not None and not 0 < stated.overlap <= MOST_OVERLAP:
        raise InputError(f"--overlap is a share of the window, above 0 and up to {MOST_OVERLAP}")
    if stated.classes and not any("cloud" in c and "shadow" not in c for c in stated.classes):
        raise InputError("--classes names each output, and one is cloud: clear,cloud,shadow")


def _scaling(stated: Stated, bands: int) -> tuple[Pixels, Pixels]:
    """The gain and the offset, band by band, from [0, 1] to what the model takes."""
    mean, std = np.array(stated.mean or [0] * bands), np.array(stated.std or [1] * bands)
    black, white = stated.value_range or (0, 255 if max(mean.max(), std.max()) > 2 else 1)
    return (white - black) / std, (black - mean) / std


def _upscaler(model: Model, stated: Stated, order: list[int]) -> Model:
    info, (gain, offset) = model.info, _scaling(stated, model.info.bands)
    if not (stated.mean or stated.std):  # the plan's edges apply a range, so the graph needs none
        ends = (stated.value_range[0], stated.value_range[1]) if stated.value_range else None
        mixing = (np.eye(info.bands)[order], 0 * offset)
        if order != sorted(order):
            model = model.changed(partial(_wrap, info, mixing, _inverse(*mixing)))
        return Model(model.proto, probe.describe(model.proto, ends))
    into = gain[:, None] * np.eye(info.bands)[order], offset
    plain = _scaling(replace(stated, mean=None, std=None), info.bands)
    # Some models give normalised values, and some undo the normalisation themselves.
    outs = _inverse(*into), _inverse(plain[0][:, None] * np.eye(info.bands)[order], plain[1])
    choices = [model.changed(partial(_wrap, info, into, out)) for out in outs]
    best = max(choices, key=lambda choice: probe.restoration(choice.proto, info))
    return Model(best.proto, probe.describe(best.proto, _UNIT))


def _cloud_model(model: Model, stated: Stated, order: list[int]) -> Model:
    info, (gain, offset) = model.info, _scaling(stated, model.info.bands)
    into = gain[:, None] * np.eye(info.bands)[order], offset
    model = model.changed(partial(_wrap, info, into, None))
    scores = _scores(model.proto, info, info.fixed_size or (_TRIAL_SIDE, _TRIAL_SIDE))
    if scores.shape[-1] != len(stated.classes):
        raise InputError(
            f"the model has {scores.shape[-1]} outputs, and --classes has {len(stated.classes)}"
        )
    shadow = np.array(["shadow" in name for name in stated.classes])
    cloud = np.array(["cloud" in name for name in stated.classes]) & ~shadow
    picks = np.array([cloud, shadow][: 1 + shadow.any()], float)
    are_chances = scores.min() >= 0 and scores.max() <= 1 + 1e-3
    squash = None if are_chances else "Softmax" if scores.shape[-1] > 1 else "Sigmoid"
    model = model.changed(partial(_to_chances, info, squash, picks))
    multiple = 1 if info.fixed_size else _size_multiple(model.proto, info)
    overlap = (stated.overlap or _OVERLAP) if info.fixed_size else 0
    halo = int(min(info.fixed_size) * overlap / 2) if info.fixed_size else _CLOUD_HALO
    info = replace(
        info,
        task="clouds",
        output_bands=len(picks),
        halo=round_up(halo, multiple),
        size_multiple=multiple,
        window_overlap=overlap,
    )
    return Model(model.proto, with_footprint(model.proto, info))


def _scores(proto: onnx.ModelProto, info: ModelInfo, size: tuple[int, int]) -> Pixels:
    """(H, W, outputs), for a test picture."""
    batch = texture(*size, info.bands)[None]
    batch = batch if info.channels_last else batch.transpose(0, 3, 1, 2)
    scores, *_ = cpu_library()(proto.SerializeToString()).run(batch.copy()).values()
    scores = scores if info.channels_last or scores.ndim != 4 else scores.transpose(0, 2, 3, 1)
    if scores.ndim != 4 or scores.shape[1:3] != size:
        raise ModelError("a cloud model gives a value for each class at each pixel: this does not")
    return np.array(scores[0])


def _size_multiple(proto: onnx.ModelProto, info: ModelInfo) -> int:
    def run(picture: Pixels) -> Pixels:
        try:
            return _scores(proto, info, (len(picture), picture.shape[1]))
        except ModelError as error:
            raise BackendError(str(error)) from error

    return probe.size_multiple(run, info.bands, 1)


def _inverse(matrix: Pixels, offset: Pixels) -> tuple[Pixels, Pixels]:
    return np.linalg.inv(matrix), -np.linalg.solve(matrix, offset)


def _wrap(
    info: ModelInfo, into: tuple[Pixels, Pixels], out: tuple[Pixels, Pixels] | None, model: ir.Model
) -> None:
    """Mixes the bands that go in, and those that come out, each by a matrix and an offset."""
    graph = model.graph
    readers, writer = list(graph.inputs[0].uses()), Writer(graph)
    mixed = _mixed(writer, graph.inputs[0], info, *into)
    writer.insert_before(graph[0])
    for node, place in readers:
        node.replace_input_with(place, mixed)
    if out:
        writer = Writer(graph)
        _end_with(graph, writer, _mixed(writer, graph.outputs[0], info, *out))


def _to_chances(info: ModelInfo, squash: str | None, picks: Pixels, model: ir.Model) -> None:
    graph, writer = model.graph, Writer(model.graph)
    scores = graph.outputs[0]
    if squash == "Softmax":
        # Along the last axis, the only one on which every opset agrees.
        scores = scores if info.channels_last else writer.op("Transpose", scores, perm=[0, 2, 3, 1])
        scores = writer.op("Softmax", scores, axis=3)
        scores = scores if info.channels_last else writer.op("Transpose", scores, perm=[0, 3, 1, 2])
    elif squash:
        scores = writer.op(squash, scores)
    scores.type = graph.outputs[0].type
    _end_with(graph, writer, _mixed(writer, scores, info, picks, np.zeros(len(picks))))


def _mixed(
    writer: Writer, value: ir.Value, info: ModelInfo, matrix: Pixels, offset: Pixels
) -> ir.Value:
    """By a convolution, which every backend has."""
    dtype = value.dtype or ir.DataType.FLOAT
    terms = (writer.constant(x.copy(), dtype.numpy()) for x in (matrix[..., None, None], offset))
    value = writer.op("Transpose", value, perm=[0, 3, 1, 2]) if info.channels_last else value
    value = writer.op("Conv", value, *terms)
    value = writer.op("Transpose", value, perm=[0, 2, 3, 1]) if info.channels_last else value
    value.dtype = dtype
    return value


def _end_with(graph: ir.Graph, writer: Writer, result: ir.Value) -> None:
    writer.insert_after(graph[-1])
    graph.outputs[0] = result
