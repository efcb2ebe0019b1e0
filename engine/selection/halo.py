"""Measures how much context a model needs. That depends on its weights, not just its depth."""

from collections.abc import Callable

import numpy as np

from rs_engine.pictures.patterns import texture
from rs_engine.pixels import Pixels, round_up

LARGEST_HALO = 128
SEAMLESS = 1.0  # in 8-bit levels
_TOLERANCE = 0.05  # far below a level, since real scenes can be harsher than the test picture


def measure_halo(
    upscale: Callable[[Pixels], Pixels],
    bands: int,
    multiple: int = 1,
    fixed_size: tuple[int, int] | None = None,
) -> tuple[int, float]:
    """The halo, and the error left at it in 8-bit levels. `upscale` maps (H, W, bands) in [0, 1].

    Two overlapping windows of one picture disagree near the overlap's border, where one of them
    sees padding. The halo is the distance at which they agree again.
    """
    shift = multiple * (15 // multiple | 1)
    for reach in (32, 64, LARGEST_HALO):
        side = round_up(2 * reach + 32 + shift, multiple)
        height, width = fixed_size or (side, side)
        if fixed_size:
            reach, shift = min(reach, min(fixed_size) // 4), min(shift, min(fixed_size) // 4)
        picture = texture(height + shift, width + shift, bands)
        first, second = upscale(picture[:height, :width]), upscale(picture[shift:, shift:])
        scale = len(first) // height
        step = shift * scale
        errors = 255 * np.abs(first[step:, step:] - second[:-step, :-step]).max(axis=2)
        rows, columns = errors.shape
        for halo in range(0, reach + 1, multiple):
            margin = halo * scale
            error = float(errors[margin : rows - margin, margin : columns - margin].max())
            if error <= _TOLERANCE:
                return halo, error
    return halo, error
