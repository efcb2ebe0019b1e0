"""Changes of size that need no network."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from rs_engine.pixels import DType, Pixels

# Few enough to stay in the cache, and enough that threads seldom wait for the GIL between passes.
_STRIP_VALUES = 1 << 19


def bicubic(picture: Pixels, height: int, width: int) -> Pixels:
    """For uint8 or float32, in any number of bands. Antialiased when it shrinks."""
    if picture.ndim == 3 and (picture.shape[2] != 3 or picture.dtype != np.uint8):
        return np.dstack([bicubic(band, height, width) for band in np.moveaxis(picture, 2, 0)])
    return np.array(Image.fromarray(picture).resize((width, height), Image.Resampling.BICUBIC))


def repeated(picture: Pixels, scale: int) -> Pixels:
    """By nearest neighbour."""
    return picture.repeat(scale, 1).repeat(scale, 0)


def cells(large: Pixels, scale: int) -> Pixels:
    """A view in which [y, :, x, :] is what the input's pixel (y, x) became."""
    height, width, bands = large.shape
    return large.reshape(height // scale, scale, width // scale, scale, bands)


def shuffle_into(large: Pixels, blocks: Pixels) -> None:
    """A pixel shuffle: each pixel of `blocks` holds its square of `large`, row by row."""
    height, scale = len(blocks), len(large) // len(blocks)
    run = f"V{blocks[0, 0].nbytes // scale}"  # one row of a square, copied as a whole
    large.reshape(height, scale, -1).view(run)[:] = blocks.view(run).transpose(0, 2, 1)


def strips(height: int, row_values: int) -> Iterator[slice]:
    """Rows to work on together, so that no step makes a full-size temporary."""
    step = max(1, _STRIP_VALUES // row_values)
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def over_squares(combine: np.ufunc, large: Pixels, side: int, dtype: DType | None = None) -> Pixels:
    """Reduces squares of `side` pixels a side. The results are at `[:, ::side]`.

    Those between are of no use, but whole rows cost NumPy less than short runs of bands do.
    """
    if side == 1:
        return large.astype(dtype or large.dtype)
    rows: Pixels = combine(large[::side], large[1::side], dtype=dtype, order="C")
    for below in range(2, side):
        combine(rows, large[below::side], out=rows, dtype=dtype)
    flat, bands = rows.reshape(-1), large.shape[2]
    result, end = np.empty_like(flat), len(flat) - (side - 1) * bands
    combine(flat[:end], flat[bands : bands + end], out=result[:end])
    for shift in range(2 * bands, side * bands, bands):
        combine(result[:end], flat[shift : shift + end], out=result[:end])
    result[end:] = 0
    return result.reshape(rows.shape)


def whole_pixels(picture: Pixels) -> Pixels:
    """A view in one band, whose values are the pixels' bytes. It can only be copied."""
    return picture.view(f"V{picture.shape[-1] * picture.itemsize}")


def copy_bands(target: Pixels, source: Pixels, places: Sequence[int] | None = None) -> None:
    """To `places` among the target's, one by one: NumPy is slow along a short last axis."""
    for band, place in enumerate(places or range(source.shape[2])):
        target[..., place] = source[..., band]


def per_square(combine: np.ufunc, large: Pixels, side: int, dtype: DType | None = None) -> Pixels:
    """The results of `over_squares` alone, in an array of their own."""
    found = over_squares(combine, large, side, dtype)[:, ::side]
    copy_bands(result := np.empty(found.shape, found.dtype), found)
    return result


def widened(small: Pixels, scale: int) -> Pixels:
    """Each column repeated, several times faster than by `repeat`."""
    height, width, bands = small.shape
    result = np.empty((height, width, scale * bands), small.dtype)
    for first in range(0, scale * bands, bands):
        copy_bands(result[..., first : first + bands], small)
    return result.reshape(height, -1, bands)
