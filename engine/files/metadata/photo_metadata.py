"""Reads what GDAL does not carry: EXIF with its GPS, XMP, the colour profile and text."""

import logging
import struct
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from PIL import JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile

from rs_engine.errors import InputError, reported_as
from rs_engine.files.metadata import tiff_directories
from rs_engine.files.metadata.camera import exif_on, xmp_on
from rs_engine.files.metadata.georeference import Grid
from rs_engine.files.read.scene import Scene

_log = logging.getLogger(__name__)

EXIF_PREFIX = b"Exif\0\0"
# The rest of a TIFF's first directory describes how that file stores its pixels.
DESCRIPTIVE_TAGS = {
    *(Tag.ImageDescription, Tag.Make, Tag.Model, Tag.Orientation, Tag.Software, Tag.DateTime),
    *(Tag.Artist, Tag.Copyright, Tag.XPTitle, Tag.XPComment, Tag.XPAuthor, Tag.XPKeywords),
    *(Tag.XResolution, Tag.YResolution, Tag.ResolutionUnit),
    *(Tag.BlackLevel, Tag.BlackLevelRepeatDim, Tag.ExifOffset, Tag.GPSInfo),
}
# Not through Image.open, whose limit on pixels is for decoding them.
_READERS: dict[str, Callable[[Path], ImageFile]] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WEBP": WebPImagePlugin.WebPImageFile,
}
_MOST_PIXELS_DECODED = 50_000_000


@dataclass(frozen=True)
class PhotoMetadata:
    exif: bytes = b""  # a TIFF structure, without JPEG's prefix
    xmp: bytes = b""
    icc: bytes = b""
    comment: bytes = b""
    iptc: bytes = b""  # a JPEG's APP13 segment
    png: dict[str, Any] = field(default_factory=dict)  # its text, gamma and primaries

    def without_colours(self) -> "PhotoMetadata":
        return replace(self, icc=b"", png={})


def photo_metadata_on(grid: Grid, scene: Scene) -> PhotoMetadata:
    path, driver = Path(scene.raster.name), scene.raster.driver
    if not path.is_file() or driver not in (*_READERS, "GTiff"):
        return PhotoMetadata()
    with reported_as(InputError, f"{scene.name} is truncated or damaged"):
        found = _of_tiff(path) if driver == "GTiff" else _of_photo(path, driver)
    size = (scene.height, scene.width)
    try:
        exif = found.exif and exif_on(grid, found.exif, cropped=(grid.height, grid.width) != size)
    except struct.error:
        _log.warning("the EXIF of %s is damaged, and is left out", scene.name)
        exif = b""
    return replace(found, exif=exif, xmp=xmp_on(grid, found.xmp, size))


def _of_photo(path: Path, driver: str) -> PhotoMetadata:
    with _READERS[driver](path) as image:
        if getattr(image, "n_frames", 1) > 1:
            raise InputError(f"{path} holds several frames: save them as separate files")
        png: dict[str, Any] = {}
        if driver == "PNG":
            if image.width * image.height <= _MOST_PIXELS_DECODED:
                image.load()  # text may follow the pixels
            png = {
                key: value
                for key, value in image.info.items()
                if isinstance(key, str)
                and (isinstance(value, str) or key in ("gamma", "srgb", "chromaticity"))
            }
            png.pop("XML:com.adobe.xmp", None)
        info = image.info
        return PhotoMetadata(
            info.get("exif", b"").removeprefix(EXIF_PREFIX),
            info.get("xmp") or b"",
            info.get("icc_profile") or b"",
            info.get("comment", b"") if driver == "JPEG" else b"",
            getattr(image, "app", {}).get("APP13", b""),
            png,
        )


def _of_tiff(path: Path) -> PhotoMetadata:
    with path.open("rb") as file:
        tags = next(tiff_directories.read(file))
    xmp, icc = (
        tags[tag].as_bytes() if tag in tags else b""
        for tag in (Tag.XMLPacket, Tag.InterColorProfile)
    )
    descriptive = {tag: entry for tag, entry in tags.items() if tag in DESCRIPTIVE_TAGS}
    exif = tiff_directories.write([descriptive], big=False) if descriptive else b""
    return PhotoMetadata(exif, xmp, icc)
