"""Makes each input pixel the mean of the pixels that it became."""

import numpy as np

from rs_engine.pictures.resample import cells, square_sums, strips
from rs_engine.pixels import Pixels

_SHRINK = 0.7  # of the detail in a pixel, each time that it does not fit its type


def keep_means(large: Pixels, source: Pixels, nodata: float | None) -> None:
    """Shifts each square of `large`, in place. Integers get their exact sum, and avoid nodata."""
    scale = len(large) // len(source)
    for rows in strips(len(source), large[:scale].size):
        part, small = large[rows.start * scale : rows.stop * scale], source[rows]
        if large.dtype.kind == "f":
            shift = small - square_sums(part, scale, np.dtype(float)) / scale**2
            cells(part, scale)[:] += (
                shift.astype(part.dtype)
                .repeat(scale, 1)
                .reshape(len(small), 1, -1, scale, small.shape[2])
            )
        else:
            part[:] = _with_exact_sums(part, small, nodata)


def _with_exact_sums(large: Pixels, source: Pixels, nodata: float | None) -> Pixels:
    scale, limits = len(large) // len(source), np.iinfo(large.dtype)
    (height, width, bands), count = source.shape, scale**2
    wide = np.dtype(np.int32 if large.itemsize <= 2 else np.int64)
    owed = source.astype(wide) * count - square_sums(large, scale, wide)
    # (owed + k) // count sums to what is owed over k = 0 .. count - 1. Ranks scatter the rest.
    ranks = np.argsort(np.arange(count) * 0.618 % 1).astype(wide).reshape(scale, scale)
    result: Pixels = owed.repeat(scale, 1).reshape(height, 1, -1) + np.tile(
        ranks.repeat(bands, 1), width
    )
    result //= count
    result = result.reshape(large.shape)
    result += large.astype(wide, copy=False) if large.itemsize == 8 else large

    def unfit(values: Pixels) -> Pixels:
        outside = (values < limits.min) | (values > limits.max)
        return np.asarray(outside if nodata is None else outside | (values == nodata))

    if not (wrong := unfit(result)).any():
        return result
    y, x, band = np.nonzero(square_sums(wrong, scale, np.dtype(bool)))
    means = source[y, x, band].astype(wide)[:, None, None]
    detail = cells(result, scale)[y, :, x, :, band] - means
    left = np.arange(len(y))
    while len(left):
        less = np.trunc(detail[left] * _SHRINK).astype(wide)
        detail[left] = less + (ranks - less.sum((1, 2), keepdims=True)) // count
        left = left[unfit(detail[left] + means[left]).any((1, 2)) & less.any((1, 2))]
    cells(result, scale)[y, :, x, :, band] = detail + means
    return result
