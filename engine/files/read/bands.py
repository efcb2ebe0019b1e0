"""Works out what a raster's bands are for, since files often do not say, or say it wrongly."""

import re
from collections.abc import Sequence

import numpy as np
from rasterio.enums import ColorInterp

from rs_engine.pixels import Pixels

COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
# Sentinel-2 and Landsat 8 and 9 number them alike.
_NAMES = (r"red|(sr_)?b0?4", r"green|(sr_)?b0?3", r"blue|(sr_)?b0?2")


def visible(meanings: Sequence[ColorInterp], descriptions: Sequence[str | None]) -> list[int]:
    """The places of red, green and blue or, failing that, of the first bands."""
    names = [(text or "").split(",")[0].strip().lower() for text in descriptions]
    named = [
        [i for i, name in enumerate(names) if re.fullmatch(pattern, name)] for pattern in _NAMES
    ]
    # Names come first: GDAL tags any three 8-bit bands as red, green and blue.
    if all(named):
        return [places[0] for places in named]
    if all(colour in meanings for colour in COLOURS):
        return [meanings.index(colour) for colour in COLOURS]
    return list(range(3 if len(meanings) >= 3 else 1))


def is_coverage(values: Pixels) -> bool:
    """True alpha is mostly opaque where it is not empty. Near infrared tagged as alpha is not."""
    present = values[values != 0]
    return not present.size or bool(np.mean(present == present.max()) >= 0.25)
