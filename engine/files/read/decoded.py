"""AVIF and HEIC photos, which rasterio's GDAL cannot read, and Pillow decodes whole."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image
from rasterio.io import DatasetReader, MemoryFile

from rs_engine.errors import InputError
from rs_engine.system.libraries import installed

_log = logging.getLogger(__name__)

DECODED_SUFFIXES = (".avif", ".heic", ".heif")
_HEAD_BYTES = 1 << 16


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
    if depth > b"\x08":
        _log.warning("%s has %d bits, and is read in 8: a 16-bit PNG keeps all", path, depth[0])
    with open_photo(path) as image:
        planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    count, height, width = planes.shape
    alpha = {"alpha": "yes"} if count in (2, 4) else {}
    with MemoryFile() as memory:
        with memory.open("GTiff", width, height, count, dtype=planes.dtype, **alpha) as raster:
            raster.write(planes)
        with DatasetReader(memory.name) as raster:
            yield raster
