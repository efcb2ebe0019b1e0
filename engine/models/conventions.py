"""A model that takes and gives pixels as its caller holds them: in BGR, or at a smaller scale."""

from dataclasses import replace
from functools import partial

from rs_engine.errors import InputError
from rs_engine.models.model import Model


def with_conventions(model: Model, *, bgr: bool, output_scale: int | None) -> Model:
    info = model.info
    scales = [scale for scale in range(1, info.scale + 1) if info.scale % scale == 0]
    if output_scale not in (None, *scales):
        raise InputError(
            f"with this model the output scale is one of {', '.join(map(str, scales))}"
        )
    if bgr and info.bands != 3:
        raise InputError(f"BGR is an order of 3 bands, and this model takes {info.bands}")
    scale = int(output_scale or info.scale)
    if not bgr and scale == info.scale:
        return model
    from rs_engine.graph.conventions import fold_conventions  # late, as it imports ONNX

    changed = model.changed(partial(fold_conventions, info, bgr, info.scale // scale))
    return Model(changed.proto, replace(info, scale=scale))
