"""Compresses a picture's TIFF tiles straight from its array. Each library releases the GIL."""

import sys
from collections.abc import Callable

import numpy as np
from isal import isal_zlib
from PIL.ExifTags import Base as Tag
from rasterio.io import MemoryFile

from rs_engine.config import Codec
from rs_engine.files.metadata import tiff_directories
from rs_engine.files.read.gdal import create_tiff, environment
from rs_engine.files.write.jpeg_coding import encode_jpeg, split_at_restarts
from rs_engine.pictures.resample import copy_bands
from rs_engine.pixels import Pixels

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

TILE = 256
_JPEG_QUALITY = 92


def encode_tiles(pixels: Pixels, codec: Codec) -> list[bytes]:
    """One row of tiles. All lossless codecs but `none` use TIFF's predictor for the dtype."""
    tiles = _tiles(pixels, repeat_edges=codec == "jpeg")
    if codec == "jpeg":
        return _jpegs(tiles)
    if codec == "none":
        return [tile.tobytes() for tile in tiles]
    compress, coded, flat = _COMPRESSORS[codec], list[bytes](), dict[bytes, bytes]()
    for data in _predicted(tiles):
        row = data[0].tobytes()
        if row == data[-1].tobytes() and (data == data[0]).all():  # as in every gap
            flat[row] = flat.get(row) or compress(data)
            coded.append(flat[row])
        else:
            coded.append(compress(data))
    return coded


def encode_mask_tiles(footprint: Pixels) -> list[bytes]:
    """One row of them, in one bit, deflated."""
    return [_deflate(tile) for tile in np.packbits(_tiles(footprint[..., None])[..., 0], axis=2)]


def _tiles(pixels: Pixels, *, repeat_edges: bool = False) -> Pixels:
    """A little-endian copy, (tiles, TILE, TILE, bands), padded with zeros or with its edges."""
    height, width, bands = pixels.shape
    whole, rest = divmod(width, TILE)
    tiles = np.empty((whole + bool(rest), TILE, TILE, bands), pixels.dtype.newbyteorder("<"))
    rows = tiles.swapaxes(0, 1)
    rows[:height, :whole] = pixels[:, : whole * TILE].reshape(height, whole, TILE, bands)
    if rest:
        tiles[-1, :height, :rest] = pixels[:, -rest:]
        tiles[-1, :height, rest:] = pixels[:, -1:].repeat(TILE - rest, 1) if repeat_edges else 0
    tiles[:, height:] = tiles[:, height - 1 : height] if repeat_edges else 0
    return tiles


def _predicted(tiles: Pixels) -> Pixels:
    """Each value less that of the pixel before. Floats are first split into planes of bytes."""
    rows, bands = tiles.reshape(len(tiles), TILE, -1), tiles.shape[3]
    if tiles.dtype.kind == "f":
        split = rows.view(np.uint8)
        planes = [split[..., byte :: tiles.itemsize] for byte in reversed(range(tiles.itemsize))]
        rows = np.concatenate(planes, axis=2)
    differences, flat = np.empty_like(rows), rows.reshape(-1)
    np.subtract(flat[bands:], flat[:-bands], out=differences.reshape(-1)[bands:])
    copy_bands(differences, rows[..., :bands])  # each row starts afresh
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


def _jpegs(tiles: Pixels) -> list[bytes]:
    """As one tall picture, since each call of the encoder costs half as much as a tile."""
    is_colour = tiles.shape[3] == 3
    jpeg = encode_jpeg(
        tiles.reshape(-1, *tiles.shape[2:]),
        quality=_JPEG_QUALITY,
        subsampling=2 * is_colour,
        restart_marker_rows=TILE // (16 if is_colour else 8),
    )
    return split_at_restarts(jpeg, TILE)


_COMPRESSORS: dict[Codec, Callable[[Pixels], bytes]] = {
    "deflate": _deflate,
    "zstd": lambda data: zstd.compress(data.data.cast("B"), 1),
    "lzw": _lzw,
}
