"""What is refused on a raster's header alone."""

from collections.abc import Sequence

from rasterio.io import DatasetReader

from rs_engine.errors import InputError

LONGEST_SIDE, MOST_PIXELS, MOST_BANDS = 1_000_000, 10**10, 512


def check_header(raster: DatasetReader, name: str, chosen: Sequence[int]) -> None:
    height, width, count = raster.height, raster.width, len(chosen) or raster.count
    if (
        max(height, width) > LONGEST_SIDE
        or height * width > MOST_PIXELS
        or not 0 < count <= MOST_BANDS
    ):
        raise InputError(
            f"{name} is {width} x {height} with {count} bands, and the limits are "
            f"{LONGEST_SIDE:,} a side, {MOST_PIXELS // 10**9} gigapixels and {MOST_BANDS} bands"
        )
    if not set(chosen) <= set(raster.indexes):
        raise InputError(f"{name} has the bands 1 to {raster.count}: choose from those")
    if any(dtype.startswith("complex") for dtype in raster.dtypes):
        raise InputError(f"{name} holds complex numbers: convert them to amplitudes first")
    if raster.tags(ns="IMAGE_STRUCTURE").get("SOURCE_COLOR_SPACE") in ("CMYK", "YCbCrK"):
        raise InputError(f"{name} is CMYK: convert it to RGB first")
