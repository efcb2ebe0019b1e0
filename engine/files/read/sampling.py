"""Where to read a large raster, to learn about all of it at a cost that does not grow with it."""

from typing import TypeAlias

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

_VALUES = 1 << 22
_CHIPS_A_SIDE = 16
_LEAST_OVERVIEW = 200**2  # pixels

Part: TypeAlias = tuple[Window | None, tuple[int, int] | None]
"""A window, and the size to read it at."""


def parts(raster: DatasetReader, bands: int) -> list[Part]:
    return (
        [coarse]
        if (coarse := overview(raster, bands))
        else chips(raster.height, raster.width, bands)
    )


def overview(raster: DatasetReader, bands: int) -> Part | None:
    """The smallest that will do, if the raster is large and has one that is small."""
    height, width = raster.shape
    if height * width * bands <= _VALUES:
        return None
    sizes = [(height // factor, width // factor) for factor in raster.overviews(1)]
    enough = [size for size in sizes if _LEAST_OVERVIEW <= size[0] * size[1] <= _VALUES // bands]
    return (None, min(enough)) if enough else None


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
