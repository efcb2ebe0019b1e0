"""Changes of size that need no network."""

import numpy as np
from PIL import Image

from rs_engine.pixels import DType, Pixels


def bicubic(picture: Pixels, height: int, width: int) -> Pixels:
    """For uint8 or float32, in any number of bands. Antialiased when it shrinks."""
    if picture.ndim == 3 and (picture.shape[2] != 3 or picture.dtype != np.uint8):
        return np.dstack([bicubic(band, height, width) for band in np.moveaxis(picture, 2, 0)])
    return np.array(Image.fromarray(picture).resize((width, height), Image.Resampling.BICUBIC))


def repeated(picture: Pixels, scale: int) -> Pixels:
    """By nearest neighbour."""
    return picture.repeat(scale, 1).repeat(scale, 0)


def reduced(picture: Pixels, factor: int) -> Pixels:
    """The mean of each square, in the same dtype. The sides are multiples of `factor`."""
    if factor == 1:
        return picture
    whole, count = picture.dtype.kind != "f", factor**2
    if whole and picture.itemsize <= 4 and count <= 256:
        total = sums(picture, factor, np.dtype(f"{picture.dtype.kind}{2 * picture.itemsize}"))
        return np.asarray((total + count // 2) // count, picture.dtype)
    means = sums(picture, factor, np.dtype(float)) / count
    return np.asarray(np.rint(means) if whole else means, picture.dtype)


def sums(picture: Pixels, factor: int, dtype: DType) -> Pixels:
    """Of each square. Slices are added one by one: NumPy reduces short axes many times slower."""
    rows: Pixels = picture[::factor].astype(dtype)
    for i in range(1, factor):
        rows += picture[i::factor]
    total = rows[:, ::factor].copy()
    for i in range(1, factor):
        total += rows[:, i::factor]
    return total


def cells(large: Pixels, scale: int) -> Pixels:
    """A view in which [y, :, x, :] is what the input's pixel (y, x) became."""
    height, width, bands = large.shape
    return large.reshape(height // scale, scale, width // scale, scale, bands)
