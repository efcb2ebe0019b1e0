"""Reads what GDAL does not carry: EXIF with its GPS, XMP, the colour profile and text."""

import logging
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from PIL import GifImagePlugin, PngImagePlugin, WebPImagePlugin
from PIL.ExifTags import Base as Tag
from PIL.Image import Image

from rs_engine.errors import InputError, reported_as
from rs_engine.files.metadata import jpeg_segments as jpeg
from rs_engine.files.metadata import tiff_directories
from rs_engine.files.metadata.camera import exif_on, pixels_a_mm
from rs_engine.files.metadata.georeference import Grid
from rs_engine.files.metadata.xmp import xmp_on
from rs_engine.files.read.decoded import DECODED_SUFFIXES, open_photo
from rs_engine.files.read.gdal import IS_RAW
from rs_engine.files.read.scene import Scene

_log = logging.getLogger(__name__)

# The rest of a TIFF's first directory describes how that file stores its pixels.
DESCRIPTIVE_TAGS = {
    *(Tag.ImageDescription, Tag.Make, Tag.Model, Tag.Orientation, Tag.Software, Tag.DateTime),
    *(Tag.Artist, Tag.Copyright, Tag.XPTitle, Tag.XPComment, Tag.XPAuthor, Tag.XPKeywords),
    *(Tag.XResolution, Tag.YResolution, Tag.ResolutionUnit),
    *(Tag.BlackLevel, Tag.BlackLevelRepeatDim, Tag.ExifOffset, Tag.GPSInfo),
}
_READ_OF_A_TIFF = {*DESCRIPTIVE_TAGS, Tag.DNGVersion, Tag.XMLPacket, Tag.InterColorProfile}
# Not through Image.open, whose limit on pixels is for decoding them.
_READERS: dict[str, Callable[[Path], Image]] = {
    "GIF": GifImagePlugin.GifImageFile,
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
    extended_xmp: bytes = b""  # what a JPEG's XMP segment had no room for
    segments: tuple[jpeg.Segment, ...] = ()  # a JPEG's others, such as IPTC or raw temperatures
    png: dict[str, Any] = field(default_factory=dict)  # its text, gamma and primaries

    @property
    def whole_xmp(self) -> bytes:
        """With its extension merged in, for formats that have room."""
        more = re.search(rb"<rdf:RDF[^>]*>(.*)</rdf:RDF>", self.extended_xmp, re.S)
        return self.xmp.replace(b"</rdf:RDF>", more[1] + b"</rdf:RDF>") if more else self.xmp

    def without_colours(self) -> "PhotoMetadata":
        return replace(self, icc=b"", png={})


def photo_metadata_on(grid: Grid, scene: Scene) -> PhotoMetadata:
    with reported_as(InputError, f"{scene.name} is truncated or damaged"):
        found = _of_file(scene.path, scene.raster.driver) if scene.path else PhotoMetadata()
    size = (scene.height, scene.width)
    cropped = (grid.height, grid.width) != size
    try:
        exif = found.exif and exif_on(grid, found.exif, cropped=cropped)
        pitch = pixels_a_mm(found.exif) if cropped and found.exif else None
    except (struct.error, SyntaxError):
        _log.warning("the EXIF of %s is damaged, and is left out", scene.name)
        exif, pitch = b"", None
    xmp, extended = (xmp_on(grid, x, size, pitch) for x in (found.xmp, found.extended_xmp))
    if extended:
        digest = jpeg.digest_of(extended)
        xmp = re.sub(rb"(?<=:HasExtendedXMP)(\W+)\w{32}", lambda name: name[1] + digest, xmp)
    return replace(found, exif=exif, xmp=xmp, extended_xmp=extended)


def _of_file(path: Path, driver: str) -> PhotoMetadata:
    if path.suffix.lower() in DECODED_SUFFIXES:
        return _of_photo(path, open_photo)
    if driver in _READERS:
        return _of_photo(path, _READERS[driver])
    read = {"GTiff": _of_tiff, "JPEG": _of_jpeg}.get(driver)
    return read(path) if read else PhotoMetadata()


def _of_jpeg(path: Path) -> PhotoMetadata:
    with path.open("rb") as file:
        left = [s for s in jpeg.segments(file) if jpeg.APP0 <= s.marker <= jpeg.COMMENT]

    def take(marker: int, prefix: bytes, most: int | None = None) -> list[bytes]:
        found = [segment for segment in left if segment.is_a(marker, prefix)][:most]
        for segment in found:
            left.remove(segment)
        return [segment.content[len(prefix) :] for segment in found]

    extended = jpeg.extended_xmp_in(left)
    take(jpeg.APP1, jpeg.EXTENDED_XMP)
    return PhotoMetadata(
        b"".join(take(jpeg.APP1, jpeg.EXIF)),
        b"".join(take(jpeg.APP1, jpeg.XMP, 1)),
        b"".join(part[2:] for part in sorted(take(jpeg.APP2, jpeg.ICC))),  # after its number
        b"\n".join(take(jpeg.COMMENT, b"")),
        extended,
        tuple(segment for segment in left if not segment.is_about_the_old_file),
    )


def _of_photo(path: Path, reader: Callable[[Path], Image]) -> PhotoMetadata:
    with reader(path) as image:
        if getattr(image, "n_frames", 1) > 1:
            raise InputError(f"{path} holds several frames: save them as separate files")
        png: dict[str, Any] = {}
        if image.format == "PNG":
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
            (info.get("exif") or b"").removeprefix(jpeg.EXIF),
            info.get("xmp") or b"",
            info.get("icc_profile") or b"",
            png=png,
        )


def _of_tiff(path: Path) -> PhotoMetadata:
    with path.open("rb") as file:
        tags = next(tiff_directories.read(file, _READ_OF_A_TIFF))
    if Tag.DNGVersion in tags:
        raise InputError(f"{path} {IS_RAW}")
    xmp, icc = (
        tags[tag].as_bytes() if tag in tags else b""
        for tag in (Tag.XMLPacket, Tag.InterColorProfile)
    )
    descriptive = {tag: entry for tag, entry in tags.items() if tag in DESCRIPTIVE_TAGS}
    exif = tiff_directories.write([descriptive], big=False) if descriptive else b""
    return PhotoMetadata(exif, xmp, icc)
