"""Where to read a large raster, to learn about all of it at a cost that does not grow with it."""

from typing import TypeAlias

import numpy as np
from rasterio.windows import Window

_VALUES = 1 << 22
_CHIPS_A_SIDE = 16

Part: TypeAlias = tuple[Window | None, tuple[int, int] | None]
"""A window, and the size to read it at."""


def chips(height: int, width: int, bands: int) -> list[Part]:
    """A grid of equal ones: without overviews, a reduced read would decode the whole scene."""
    pixels = _VALUES // bands
    if height * width <= 4 * pixels:
        return [reduced_whole(height, width, bands)]
    side = int(pixels**0.5) // _CHIPS_A_SIDE
    down, across = min(side, height), min(side, width)
    tops, lefts = (
        np.unique(np.linspace(0, room, _CHIPS_A_SIDE).astype(int))
        for room in (height - down, width - across)
    )
    return [(Window(left, top, across, down), None) for top in tops for left in lefts]


def reduced_whole(height: int, width: int, bands: int) -> Part:
    share = min(1, (_VALUES / (bands * height * width)) ** 0.5)
    return None, (max(1, int(height * share)), max(1, int(width * share)))
