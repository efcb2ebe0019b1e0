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
from rs_engine.pictures.metrics import faithfulness, psnr
from rs_engine.pictures.patterns import generated_tiles, texture
from rs_engine.pictures.resample import bicubic
from rs_engine.pixels import Pixels
from rs_engine.selection.halo import measure_halo

_MULTIPLES = (1, 2, 4, 8, 16, 32, 64)
_OTHER_RANGES = ((0.0, 255.0), (-1.0, 1.0))
_BETTER, _FAR_CLOSER, _FAITHFUL = 0.02, 10, 25  # in dB
_QUOTED = 200  # characters of a library's error
_NOT_PICTURES = "this is not a picture-to-picture model"


def describe(proto: onnx.ModelProto, value_range: tuple[float, float] | None = None) -> ModelInfo:
    """With no `value_range`, it is the one in which the model best restores a reduced picture."""
    info = replace(declared(proto), value_range=value_range or (0.0, 1.0))
    size = info.fixed_size or (64, 64)
    picture = texture(*size, info.bands)
    try:
        upscale = _upscaler(proto, info)
        result = upscale(picture)
    except BackendError as error:
        raise ModelError(
            f"{_NOT_PICTURES}, or fails on a {size[1]} x {size[0]} image: {str(error)[:_QUOTED]}"
        ) from error
    scale = len(result) // size[0]
    if not scale or result.shape != (size[0] * scale, size[1] * scale, info.bands):
        raise ModelError(
            f"{_NOT_PICTURES}, or does not upscale by a whole factor: {picture.shape} became "
            f"{result.shape}. State a cloud model's classes once, with rs-export --classes"
        )
    if not info.fixed_size:
        info = replace(info, size_multiple=size_multiple(upscale, info.bands, scale))

    # An untrained or a poor network restores nothing in any range, and only a gross fault tells.
    smooth = _restoration(lambda small: bicubic(small, *result.shape[:2]).clip(0, 1), info)
    best, closest = _restoration(upscale, info), faithfulness(picture, result)
    for candidate in (replace(info, value_range=r) for r in _OTHER_RANGES if not value_range):
        other = _upscaler(proto, candidate)
        score, closeness = _restoration(other, candidate), faithfulness(picture, other(picture))
        is_far_closer = closeness > max(closest + _FAR_CLOSER, _FAITHFUL)
        if score > max(best, 0 if is_far_closer else smooth) + _BETTER:
            best, closest, info, upscale = score, closeness, candidate, other

    halo, error_left = measure_halo(upscale, info.bands, info.size_multiple, info.fixed_size)
    return with_footprint(proto, replace(info, scale=scale, halo=halo, halo_error=error_left))


def declared(proto: onnx.ModelProto) -> ModelInfo:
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
    if (result := graph.outputs[0].shape) is not None and len(result) != 4:
        raise ModelError(f"{_NOT_PICTURES}: it gives {result}, as a classifier might")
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


def restoration(proto: onnx.ModelProto, info: ModelInfo) -> float:
    """The PSNR, in dB, with which it restores a reduced picture."""
    return _restoration(_upscaler(proto, info), info)


def _restoration(upscale: Callable[[Pixels], Pixels], info: ModelInfo) -> float:
    height, width = info.fixed_size or (64, 64)
    scale = len(upscale(texture(height, width, info.bands))) // height
    (sharp,) = generated_tiles(1, height * scale, width * scale, info.bands)
    truth = sharp / np.float32(255)
    return psnr(upscale(bicubic(truth, height, width)), truth, peak=1, border=scale)


def _upscaler(proto: onnx.ModelProto, info: ModelInfo) -> Callable[[Pixels], Pixels]:
    plan = CpuPlan(Model(proto, info), "fp32")
    return lambda picture: plan.run(np.ascontiguousarray(picture[None]))[0][0].copy()


def size_multiple(upscale: Callable[[Pixels], Pixels], bands: int, scale: int) -> int:
    for multiple in _MULTIPLES:
        height = multiple * (32 // multiple | 1)
        width = height + 2 * multiple
        try:
            if upscale(texture(height, width, bands)).shape[:2] == (height * scale, width * scale):
                return multiple
        except BackendError:
            continue
    raise ModelError("the model declares a free image size, but fails on all but one")
