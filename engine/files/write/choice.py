"""Chooses an output's format by its name."""

from pathlib import Path

from rs_engine.config import FileOptions
from rs_engine.errors import OutputError
from rs_engine.files.metadata.description import Description
from rs_engine.files.read.listing import JPEG_SUFFIXES
from rs_engine.files.write.contract import Format, PhotoFormat
from rs_engine.files.write.geotiff import GeoTiff
from rs_engine.files.write.jpeg import Jpeg
from rs_engine.files.write.mosaic import Mosaic
from rs_engine.files.write.png import Png
from rs_engine.files.write.whole import Bmp, WebP

TIFF_SUFFIXES = (".tif", ".tiff")
MASK_SUFFIXES = (*TIFF_SUFFIXES, ".png")
_MOSAIC = ".vrt"
_LOSSY = (*JPEG_SUFFIXES, ".webp")
_PHOTOS: dict[str, type[PhotoFormat]] = {
    **dict.fromkeys(JPEG_SUFFIXES, Jpeg),
    ".png": Png,
    ".webp": WebP,
    ".bmp": Bmp,
}


def format_for(target: Path, description: Description, options: FileOptions) -> Format:
    suffix = target.suffix.lower()
    if description.classes and suffix in _LOSSY:
        what = "a mask" if description.is_cloud_mask else "classes"
        raise OutputError(f"{target} cannot hold {what} exactly: write a .tif or a .png")
    if suffix in (*TIFF_SUFFIXES, _MOSAIC):
        lossy_mask = description.classes and options.compress == "jpeg"
        codec = "deflate" if lossy_mask else options.compress or "deflate"
        if suffix == _MOSAIC:
            return Mosaic(description, target, codec)
        return GeoTiff(description, target, codec, options.cog)
    if suffix not in _PHOTOS:
        known = ", ".join([*TIFF_SUFFIXES, _MOSAIC, *_PHOTOS])
        raise OutputError(f"{target} must end in one of {known}")
    if options.cog or options.compress:
        raise OutputError(f"--cog and --compress are for GeoTIFF, and {target} is not one")
    return _PHOTOS[suffix](description, target)
