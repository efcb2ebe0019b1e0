"""Changes of size that need no network."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from rs_engine.pixels import DType, Pixels

_STRIP_VALUES = 1 << 17  # few enough that several passes over them stay in a core's cache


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


def square_sums(large: Pixels, side: int, dtype: DType) -> Pixels:
    """Of each square of `side` pixels a side, by slices: NumPy reduces short axes slowly."""
    rows = large[::side].astype(dtype)
    for below in range(1, side):
        np.add(rows, large[below::side], out=rows, casting="unsafe")
    # Sums at every column, along whole rows, cost less than sums of short runs of bands.
    bands, flat = large.shape[2], rows.reshape(len(rows), -1)
    sums, end = flat.copy(), flat.shape[1] - (side - 1) * bands
    for shift in range(bands, side * bands, bands):
        sums[:, :end] += flat[:, shift : shift + end]
    return sums.reshape(rows.shape).take(np.arange(0, large.shape[1], side), 1)
