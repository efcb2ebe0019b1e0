"""Compresses a picture's TIFF tiles straight from its array. Each library releases the GIL."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from isal import isal_zlib
from PIL import Image
from PIL.ExifTags import Base as Tag
from rasterio.io import MemoryFile

from rs_engine.config import Codec
from rs_engine.files.metadata import tiff_directories
from rs_engine.files.read.gdal import create_tiff, environment
from rs_engine.pixels import Pixels

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

TILE = 256
_JPEG_QUALITY = 92


def encode_tiles(pixels: Pixels, codec: Codec) -> list[bytes]:
    """Row by row. All lossless codecs but `none` use TIFF's predictor for the dtype."""
    if codec == "jpeg":
        return _jpegs(pixels)
    if codec == "none":
        return [tile.astype(tile.dtype.newbyteorder("<")).tobytes() for tile in _tiles(pixels)]
    compress, coded, flat = _COMPRESSORS[codec], [], dict[bytes, bytes]()
    for tile in _tiles(pixels):
        data = _predicted(tile)
        if np.array_equal(data[0], data[-1]) and (data == data[0]).all():  # as in every gap
            if (row := data[0].tobytes()) not in flat:
                flat[row] = compress(data)
            coded.append(flat[row])
        else:
            coded.append(compress(data))
    return coded


def encode_mask_tiles(footprint: Pixels) -> list[bytes]:
    """In one bit, deflated."""
    return [_deflate(np.packbits(tile[..., 0], axis=1)) for tile in _tiles(footprint[..., None])]


def _tiles(pixels: Pixels, *, repeat_edges: bool = False) -> Iterator[Pixels]:
    for top in range(0, pixels.shape[0], TILE):
        for left in range(0, pixels.shape[1], TILE):
            tile = pixels[top : top + TILE, left : left + TILE]
            if tile.shape[:2] != (TILE, TILE):
                room = [(0, TILE - tile.shape[0]), (0, TILE - tile.shape[1]), (0, 0)]
                tile = np.pad(tile, room, "edge") if repeat_edges else np.pad(tile, room)
            yield tile


def _predicted(tile: Pixels) -> Pixels:
    """Each value less that of the pixel before. Floats are first split into planes of bytes."""
    rows, bands = tile.reshape(TILE, -1), tile.shape[2]
    if tile.dtype.kind == "f":
        split = rows.astype(tile.dtype.newbyteorder("<"), order="C").view(np.uint8)
        planes = [split[:, byte :: tile.itemsize] for byte in reversed(range(tile.itemsize))]
        rows = np.concatenate(planes, axis=1)
    differences = np.empty(rows.shape, rows.dtype.newbyteorder("<"))
    differences[:, :bands] = rows[:, :bands]
    np.subtract(rows[:, bands:], rows[:, :-bands], out=differences[:, bands:])
    return differences


def _deflate(data: Pixels) -> bytes:
    return isal_zlib.compress(data.data.cast("B"), 1)


def _lzw(data: Pixels) -> bytes:
    """By GDAL, as the one strip of a file in memory."""
    row = data.view(np.uint8).reshape(1, 1, -1)
    layout = {"width": row.size, "height": 1, "count": 1, "dtype": "uint8", "compress": "lzw"}
    with environment(GDAL_PAM_ENABLED=False), MemoryFile() as memory:
        with create_tiff(memory.name, **layout) as file:
            file.write(row)
        tags = next(tiff_directories.read(memory))
        memory.seek(int(np.ravel(tags[Tag.StripOffsets].value)[0]))
        return bytes(memory.read(int(np.ravel(tags[Tag.StripByteCounts].value)[0])))


def _jpegs(pixels: Pixels) -> list[bytes]:
    """Through a real file, since Pillow holds the GIL while it encodes into memory."""
    with tempfile.TemporaryFile(buffering=0) as file:
        ends = [0]
        for tile in _tiles(pixels, repeat_edges=True):
            mode = "L" if tile.shape[2] == 1 else "RGB"
            image = Image.frombuffer(
                mode, (TILE, TILE), np.ascontiguousarray(tile), "raw", mode, 0, 1
            )
            image.save(file, "JPEG", quality=_JPEG_QUALITY, subsampling=2 * (mode == "RGB"))
            ends.append(file.tell())
        file.seek(0)
        coded = [file.read(end - start) for start, end in pairwise(ends)]
    if not all(data.endswith(b"\xff\xd9") for data in coded):
        raise OSError(f"a tile was cut short: is {tempfile.gettempdir()} full?")
    return coded


_COMPRESSORS: dict[Codec, Callable[[Pixels], bytes]] = {
    "deflate": _deflate,
    "zstd": lambda data: zstd.compress(data.data.cast("B"), 1),
    "lzw": _lzw,
}
