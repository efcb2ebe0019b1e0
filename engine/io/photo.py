"""Pictures with no georeference, which are held whole in memory."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from rs_engine.errors import InputError, OutputError, reported_as
from rs_engine.io.atomic import atomic_path
from rs_engine.io.photo_metadata import metadata_for
from rs_engine.pipeline import Pipeline, Progress
from rs_engine.pixels import Pixels

MOST_PIXELS = 80_000_000

_READABLE = ("PNG", "JPEG", "WEBP", "BMP", "TIFF")
_MODES = ("L", "LA", "RGB", "RGBA")
_LONGEST_SIDE = {"JPEG": 65_500, "WEBP": 16_383}
_ENCODING: dict[str, dict[str, Any]] = {
    "PNG": {"compress_level": 1},
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"quality": 95},
}
# Pixel scale, tie points, transform, keys, RPCs, and GDAL's metadata and nodata.
_RASTER_TAGS = {33550, 33922, 34264, 34735, 50844, 42112, 42113}
_RASTER_SIDECARS = (".aux.xml", ".msk")


def is_photo(path: Path) -> bool:
    """Anything else is left to GDAL, which knows more formats and keeps a georeference."""
    if _has_raster_sidecar(path):
        return False
    try:
        with _open(path) as image:
            if not isinstance(image, TiffImagePlugin.TiffImageFile):
                return True
            tags = image.tag_v2
            plain = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) == len(image.getbands())
            small = image.width * image.height <= MOST_PIXELS
            return plain and small and not _RASTER_TAGS & tags.keys()
    except (OSError, ValueError, Image.DecompressionBombError):
        return path.suffix.lower() in (".png", ".jpg", ".jpeg", ".webp", ".bmp")


def upscale_photo(pipeline: Pipeline, source: Path, target: Path, progress: Progress) -> int:
    """Returns the number of input pixels."""
    scale, file_format = pipeline.info.scale, Image.registered_extensions()[target.suffix.lower()]
    with reported_as(InputError, f"cannot read {source}"), _open(source) as image:
        _check_input(image, source)
        _check_output(image.width * scale, image.height * scale, file_format, target)
        pixels, has_alpha = _colours(image, source), image.mode.endswith("A")
        metadata = metadata_for(image, scale, file_format)
    with atomic_path(target) as draft:
        result = Image.fromarray(pipeline.start(pixels, progress)())
        if has_alpha and file_format != "JPEG":
            result.putalpha(255)
        with reported_as(OutputError, f"cannot write {target}"):
            result.save(draft, file_format, **_ENCODING.get(file_format, {}), **metadata)
    return image.width * image.height


def read_photo(path: Path) -> Pixels:
    with reported_as(InputError, f"cannot read {path}"), _open(path) as image:
        _check_input(image, path)
        return _colours(image, path)


def _colours(image: Image.Image, path: Path) -> Pixels:
    with reported_as(InputError, f"{path} is truncated or damaged"):
        image.load()
    if image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        raise InputError(f"{path} has transparent pixels, which this release cannot upscale")
    return np.asarray(image.convert(image.mode[:-1]) if image.mode.endswith("A") else image)


def _open(path: Path) -> Image.Image:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # our own limit is lower
        try:
            return Image.open(path, formats=_READABLE)
        except UnidentifiedImageError:
            raise OSError("it is damaged, or is not an image") from None


def _has_raster_sidecar(path: Path) -> bool:
    kind = path.suffix[1:].lower()
    endings = [f".{kind[:1]}{kind[-1:]}w", f".{kind}w", ".wld", ".tab", ".rpb", "_rpc.txt"]
    stems = [(path.stem, ending) for ending in endings] + [(path.name, e) for e in _RASTER_SIDECARS]
    return any(
        path.with_name(stem + cased).exists()
        for stem, ending in stems
        for cased in (ending, ending.upper())
    )


def _check_input(image: Image.Image, path: Path) -> None:
    if image.width * image.height > MOST_PIXELS:
        raise InputError(
            f"{path} is {image.width} x {image.height}, over the {MOST_PIXELS // 10**6} MP limit "
            "for photos: save it as a TIFF"
        )
    # Pillow would quietly cut 16-bit colour down to 8 bits.
    deep = isinstance(image, PngImagePlugin.PngImageFile) and ";16" in str(image.tile[0].args)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        deep = max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8
    if deep:
        raise InputError(f"{path} has more than 8 bits a band, and this release reads 8-bit files")
    if image.mode not in _MODES:
        kind = "a palette, which may hold classes" if "P" in image.mode else f"{image.mode} pixels"
        raise InputError(f"{path} has {kind}: convert it to RGB if it is a picture")
    # Cameras append previews to a JPEG, which Pillow counts as frames.
    if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
        raise InputError(f"{path} holds several frames: save them as separate files")


def _check_output(width: int, height: int, file_format: str, path: Path) -> None:
    too_long = max(width, height) > _LONGEST_SIDE.get(file_format, 2**31)
    if too_long or (file_format in ("BMP", "TIFF") and 4 * width * height >= 2**32):
        raise OutputError(f"{path} cannot hold {width} x {height} pixels: write a PNG")
