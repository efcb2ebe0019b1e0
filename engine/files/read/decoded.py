"""AVIF and HEIC photos, which rasterio's GDAL cannot read, and which are decoded whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image
from rasterio.io import DatasetReader, DatasetWriter, MemoryFile

from rs_engine.errors import InputError
from rs_engine.pixels import Pixels
from rs_engine.system.libraries import installed

DECODED_SUFFIXES = (".avif", ".heic", ".heif")
_HEAD_BYTES = 1 << 16
_DECODERS_AGREE = 2  # levels of 8 bits, on average: they interpolate chroma differently


def open_photo(path: Path) -> Image.Image:
    if path.suffix.lower() != ".avif":
        if not installed("pillow_heif"):
            raise InputError(f"{path} is HEIC: install pillow-heif to read it")
        import_module("pillow_heif").register_heif_opener()
    return Image.open(path)


@contextmanager
def decoded(path: Path) -> Iterator[DatasetReader]:
    """Its pixels, as a dataset in memory."""
    with path.open("rb") as file:
        # The bits of each band, after the box's version, flags and count of bands.
        depth = file.read(_HEAD_BYTES).partition(b"pixi")[2][5:6]
    with open_photo(path) as image:
        pixels = np.atleast_3d(np.asarray(image))
    if depth > b"\x08":
        pixels = _in_16_bits(path, pixels, depth[0])
    planes = pixels.transpose(2, 0, 1)
    count, height, width = planes.shape
    alpha = {"alpha": "yes"} if count in (2, 4) else {}
    with MemoryFile() as memory:
        size = {"width": width, "height": height, "count": count}
        with DatasetWriter(
            memory.name, "w", "GTiff", dtype=planes.dtype, **size, **alpha
        ) as raster:
            raster.write(planes)
        with DatasetReader(memory.name) as raster:
            yield raster


def _in_16_bits(path: Path, coarse: Pixels, depth: int) -> Pixels:
    """Pillow gives only 8, but those show whether another decoder has found the same picture."""
    if path.suffix.lower() != ".avif":
        photo = import_module("pillow_heif").open_heif(path, convert_hdr_to_8bit=False)
        deep = np.atleast_3d(np.asarray(photo))
    elif installed("av"):
        with path.open("rb") as file, import_module("av").open(file, format="mov") as container:
            kind = "rgb48le" if coarse.shape[2] > 1 else "gray16le"
            frame = next(container.decode(video=0))
            deep = np.atleast_3d(frame.to_ndarray(format=kind, src_color_range=frame.color_range))
    else:
        raise InputError(f"{path} has {depth} bits: install rs-engine[video] to read them all")
    if deep.shape != coarse.shape or np.abs(deep[::7] / 257 - coarse[::7]).mean() > _DECODERS_AGREE:
        raise InputError(f"cannot read all {depth} bits of {path}: save it as a 16-bit PNG")
    return deep
