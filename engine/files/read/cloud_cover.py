"""The share of a mask file's valid pixels that are cloud."""

from pathlib import Path

import numpy as np
from rasterio.windows import Window

from rs_engine.files.read.block_cache import block_cache
from rs_engine.files.read.gdal import open_raster
from rs_engine.pictures.clouds import CLOUD, NO_DATA, as_mask

_COVER_PIXELS = 1 << 24  # read at a time


def cloud_cover(path: Path) -> float:
    """Of a mask, or of probabilities, whose gaps are NaN."""
    cloud = valid = 0
    with block_cache(), open_raster(path) as raster:
        rows = max(256, _COVER_PIXELS // raster.width // 256 * 256)
        for top in range(0, raster.height, rows):
            mask = raster.read(
                1, window=Window(0, top, raster.width, min(rows, raster.height - top))
            )
            is_float = mask.dtype.kind == "f"
            cloud += int(np.count_nonzero(as_mask(mask) if is_float else mask == CLOUD))
            valid += int(np.count_nonzero(np.isfinite(mask) if is_float else mask != NO_DATA))
    return float(cloud / valid) if cloud else 0.0
