"""A model that takes and gives pixels as its caller holds them: BGR, 4:2:0 or a smaller scale."""

from dataclasses import replace
from functools import partial
from math import gcd

from rs_engine.config import EngineConfig
from rs_engine.errors import InputError
from rs_engine.graph.info import ModelInfo
from rs_engine.graph.planar import BANDS, PLANES, PlanarInfo
from rs_engine.models.model import Model
from rs_engine.pixels import EXACT_WHITE

_CONVERSION_COPIES = 3  # of the RGB result: as it is, clipped, and on its way to YUV


def checked_scale(info: ModelInfo, output_scale: int | None) -> int:
    if output_scale is not None and output_scale not in range(1, info.scale + 1):
        raise InputError(
            f"with this model the output scale is a whole number from 1 to {info.scale}"
        )
    return int(output_scale or info.scale)


def with_conventions(model: Model, *, bgr: bool, scale: int) -> Model:
    """`scale` divides the model's own."""
    info = model.info
    if bgr and info.bands != 3:
        raise InputError(f"BGR is an order of 3 bands, and this model takes {info.bands}")
    if not bgr and scale == info.scale:
        return model
    from rs_engine.graph.conventions import fold_conventions  # late, as it imports ONNX

    changed = model.changed(partial(fold_conventions, info, bgr, info.scale // scale))
    return Model(changed.proto, replace(info, scale=scale))


def with_pixel_format(model: Model, config: EngineConfig) -> Model:
    """For 4:2:0, a planar model whose pixels are the frame's 2x2 squares."""
    info, name = model.info, config.pixel_format
    if name == "rgb":
        return model
    if config.bgr:
        raise InputError(f"bgr is an order of RGB's bands: leave it out with {name}")
    if (info.task, info.bands, info.output_bands) != ("upscale", 3, 3):
        raise InputError(f"{name} needs an upscaler that takes and gives RGB")
    if any(side % 2 for side in info.fixed_size or ()):
        raise InputError(f"{name} needs even sides, and this model takes only {info.fixed_size}")
    from rs_engine.graph.yuv import YuvFormat, convert_colours  # late, as it imports ONNX

    yuv = YuvFormat(name, config.matrix, config.full_range, config.chroma_location)
    result = 3 * info.scale**2
    halved = replace(
        info,
        bands=BANDS,
        output_bands=BANDS,
        halo=-(-info.halo // 2) + 1,  # chroma is interpolated from the next square
        peak_values=4 * max(info.peak_values, _CONVERSION_COPIES * result),
        widest_values=4 * max(info.widest_values, result),
        value_range=(0.0, EXACT_WHITE),
        size_multiple=info.size_multiple // gcd(info.size_multiple, 2),
        channels_last=False,
        fixed_size=info.fixed_size and (info.fixed_size[0] // 2, info.fixed_size[1] // 2),
    )
    changed = model.changed(partial(convert_colours, info, yuv))
    return Model(changed.proto, PlanarInfo(**vars(halved), planes=PLANES[name]))
