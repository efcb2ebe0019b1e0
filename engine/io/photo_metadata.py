"""Carries EXIF, GPS, XMP and ICC over, with the camera values that count pixels rescaled."""

import re
from decimal import Decimal
from typing import Any

from PIL import ExifTags, Image, PngImagePlugin

from rs_engine.errors import OutputError

_Tag = ExifTags.Base
_EXIF_IN_PIXELS = (
    _Tag.ExifImageWidth,
    _Tag.ExifImageHeight,
    _Tag.FocalPlaneXResolution,
    _Tag.FocalPlaneYResolution,
)
_SUBJECT_POSITIONS = {0x9214, 0xA214}
# The rest of a TIFF's first directory describes how that file stores its pixels.
_DESCRIPTIVE = {
    *(_Tag.ImageDescription, _Tag.Make, _Tag.Model, _Tag.Orientation, _Tag.Software),
    *(_Tag.DateTime, _Tag.Artist, _Tag.Copyright, _Tag.ExifOffset, _Tag.GPSInfo),
}
_XMP_IN_PIXELS = re.compile(
    rb"(:(?:Calibrated(?:FocalLength|OpticalCenter[XY])|Pixel[XY]Dimension|Image(?:Width|Length))"
    rb"""\s*(?:=\s*["']|>)\s*\+?)(\d+\.?\d*)"""
)
# A date, then focal lengths and centre offsets in pixels, then unitless distortion terms.
_XMP_DEWARP = re.compile(rb"""(:DewarpData\s*(?:=\s*["']|>)[^;<"']*;)((?:\s*[-+]?\d+\.?\d*,){4})""")
_NUMBER = re.compile(rb"\d+\.?\d*")


def metadata_for(image: Image.Image, scale: int, file_format: str) -> dict[str, Any]:
    """Pillow's options for saving the enlarged image. Its orientation tag still holds."""
    exif, xmp = _scaled_exif(image, scale), _scaled_xmp(image.info.get("xmp") or b"", scale)
    options: dict[str, Any] = {
        "exif": exif,
        "xmp": xmp,
        "icc_profile": image.info.get("icc_profile"),
        "comment": image.info.get("comment"),
    }
    options = {name: value for name, value in options.items() if value}
    if file_format == "BMP" and options:
        raise OutputError("a BMP cannot keep this photo's metadata: write a PNG or a JPEG")
    if file_format == "TIFF" and xmp:
        exif[_Tag.XMLPacket] = xmp
        options["exif"] = exif
    if file_format == "PNG":
        options["pnginfo"] = chunks = PngImagePlugin.PngInfo()
        texts = getattr(image, "text", {}) | ({"XML:com.adobe.xmp": xmp} if xmp else {})
        for key, text in texts.items():
            chunks.add_itxt(key, text)
    return options


def _scaled_exif(image: Image.Image, scale: int) -> Image.Exif:
    exif = image.getexif()
    camera = exif.get_ifd(ExifTags.IFD.Exif)
    exif.get_ifd(ExifTags.IFD.GPSInfo)  # read while the file is open
    if ExifTags.IFD.Interop in camera:
        camera[ExifTags.IFD.Interop] = exif.get_ifd(ExifTags.IFD.Interop)
    for tag in list(exif):
        if image.format == "TIFF" and tag not in _DESCRIPTIVE:
            del exif[tag]
        elif tag in (_Tag.ImageWidth, _Tag.ImageLength):
            exif[tag] *= scale
    for tag in camera.keys() & set(_EXIF_IN_PIXELS):
        camera[tag] *= scale
    for tag in camera.keys() & _SUBJECT_POSITIONS:
        del camera[tag]  # pixel positions, in fields too narrow for the larger image
    return exif


def _scaled_xmp(xmp: bytes, scale: int) -> bytes:
    def scaled(number: re.Match[bytes]) -> bytes:
        return f"{Decimal(number[0].decode()) * scale:f}".encode()

    for pattern in (_XMP_IN_PIXELS, _XMP_DEWARP):
        xmp = pattern.sub(lambda found: found[1] + _NUMBER.sub(scaled, found[2]), xmp)
    return xmp
