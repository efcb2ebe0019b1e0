"""Describes an ONNX upscaler that carries no description, by running it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx

from rs_engine.backends.cpu import CpuPlan
from rs_engine.errors import BackendError, ModelError
from rs_engine.graph.editing import editable
from rs_engine.graph.footprint import with_footprint
from rs_engine.graph.info import ModelInfo
from rs_engine.models.model import Model
from rs_engine.pictures.metrics import faithfulness
from rs_engine.pictures.patterns import texture
from rs_engine.pixels import Pixels
from rs_engine.selection.halo import measure_halo

_MULTIPLES = (1, 2, 4, 8, 16, 32, 64)
_OTHER_RANGES = ((0.0, 255.0), (-1.0, 1.0))
# In dB. Most networks half work in any range, so [0, 1] has the benefit of the doubt.
_CLEARLY_BETTER = 10.0


def describe(proto: onnx.ModelProto) -> ModelInfo:
    info = _declared(proto)
    upscale = _upscaler(proto, info)
    size = info.fixed_size or (64, 64)
    picture = texture(*size, info.bands)
    try:
        result = upscale(picture)
    except BackendError as error:
        raise ModelError(
            f"the model does not run on a {size[1]} x {size[0]} image: {error}"
        ) from error
    scale = len(result) // size[0]
    if not scale or result.shape != (size[0] * scale, size[1] * scale, info.bands):
        raise ModelError(
            f"the model does not upscale by a whole factor: {picture.shape} became {result.shape}"
        )
    if not info.fixed_size:
        info = replace(info, size_multiple=_size_multiple(upscale, info.bands, scale))

    best = faithfulness(picture, result)
    for value_range in _OTHER_RANGES:
        candidate = replace(info, value_range=value_range)
        other = _upscaler(proto, candidate)
        score = faithfulness(picture, other(picture))
        if score > max(best + _CLEARLY_BETTER, 25):
            best, info, upscale = score, candidate, other

    halo, error_left = measure_halo(upscale, info.bands, info.size_multiple, info.fixed_size)
    return with_footprint(proto, replace(info, scale=scale, halo=halo, halo_error=error_left))


def _declared(proto: onnx.ModelProto) -> ModelInfo:
    """What the graph's input says. The rest is filled in by measurement."""
    graph = editable(proto).graph
    if (len(graph.inputs), len(graph.outputs)) != (1, 1):
        raise ModelError(
            "an upscaler has one input and one output, "
            f"and this model has {len(graph.inputs)} and {len(graph.outputs)}"
        )
    image = graph.inputs[0]
    sizes = [size if isinstance(size, int) and size > 0 else None for size in image.shape or ()]
    if len(sizes) != 4 or image.dtype is None or not image.dtype.is_floating_point():
        raise ModelError(
            f"the model takes {image.dtype} {image.shape}, not a batch of float images"
        )
    channels_last = sizes[3] in (1, 3, 4) and sizes[1] not in (1, 3, 4)
    bands, height, width = (sizes[3], sizes[1], sizes[2]) if channels_last else sizes[1:]
    if sizes[0] not in (None, 1):
        raise ModelError(f"the model's batch is fixed at {sizes[0]}: export it with 1, or dynamic")
    return ModelInfo(
        scale=1,
        bands=bands or 3,
        output_bands=bands or 3,
        halo=0,
        halo_error=0,
        channels_last=channels_last,
        batches=sizes[0] is None,
        fixed_size=(height, width) if height and width else None,
    )


def _upscaler(proto: onnx.ModelProto, info: ModelInfo) -> Callable[[Pixels], Pixels]:
    plan = CpuPlan(Model(proto, info), "fp32")
    return lambda picture: plan.run(np.ascontiguousarray(picture[None]))[0][0].copy()


def _size_multiple(upscale: Callable[[Pixels], Pixels], bands: int, scale: int) -> int:
    for multiple in _MULTIPLES:
        height = multiple * (32 // multiple | 1)
        width = height + 2 * multiple
        try:
            if upscale(texture(height, width, bands)).shape[:2] == (height * scale, width * scale):
                return multiple
        except BackendError:
            continue
    raise ModelError("the model declares a free image size, but fails on all but one")
