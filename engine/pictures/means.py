"""Makes each input pixel the mean of the pixels that it became."""

import numpy as np

from rs_engine.pictures.resample import cells, per_square, strips, widened
from rs_engine.pixels import Pixels

_SHRINK = 0.7  # of the detail in a pixel, each time that it does not fit its type


def keep_means(large: Pixels, source: Pixels, nodata: float | None) -> None:
    """Shifts each square of `large`, in place. Integers get their exact sum, and avoid nodata."""
    scale = len(large) // len(source)
    for rows in strips(len(source), large[:scale].size // 2):
        part, small = large[rows.start * scale : rows.stop * scale], source[rows]
        if large.dtype.kind == "f":
            shift = small - per_square(np.add, part, scale, np.dtype(float)) / scale**2
            _by_input_row(part, scale)[:] += _across(shift.astype(part.dtype), scale)
        else:
            _make_sums_exact(part, small, nodata)


def _make_sums_exact(large: Pixels, source: Pixels, nodata: float | None) -> None:
    """In its own type, which wraps. The few squares that may not fit are made apart."""
    scale, limits = len(large) // len(source), np.iinfo(large.dtype)
    (_, width, bands), count = source.shape, scale**2
    wide = np.dtype(f"i{min(8, large.itemsize * (2 if scale <= 8 else 4))}")
    owed = source.astype(wide) * count - per_square(np.add, large, scale, wide)
    each = owed // count
    rest = owed - each * count
    # The pixels of the lowest ranks take one more. The ranks scatter those over the square.
    ranks = np.argsort(np.arange(count) * 0.618 % 1).reshape(scale, scale)

    low, high = (per_square(end, large, scale).astype(wide) for end in (np.minimum, np.maximum))
    low += each
    high += each + (rest > 0)
    at_risk = (low < limits.min) | (high > limits.max)
    if nodata is not None:
        at_risk |= (low <= nodata) & (nodata <= high)
    y, x, band = np.unravel_index(np.flatnonzero(at_risk), at_risk.shape)
    apart = cells(large, scale)[y, :, x, :, band].astype(np.int64)
    apart += each[y, x, band][:, None, None] + (ranks < rest[y, x, band][:, None, None])

    rows, kind = _by_input_row(large, scale), np.min_scalar_type(count)
    rows += _across(each.astype(large.dtype), scale)
    extra = np.tile(ranks.astype(kind).repeat(bands, 1), width) < _across(rest.astype(kind), scale)
    rows += extra.view(large.dtype) if large.itemsize == 1 else extra
    means = source[y, x, band].astype(np.int64)[:, None, None]
    cells(large, scale)[y, :, x, :, band] = _fitted(apart, means, ranks, limits, nodata)


def _fitted(
    squares: Pixels,
    means: Pixels,
    ranks: Pixels,
    limits: "np.iinfo[np.int64]",
    nodata: float | None,
) -> Pixels:
    """With less detail in those that pass the limits or touch nodata, and the same sums."""

    def unfit(values: Pixels) -> Pixels:
        outside = (values < limits.min) | (values > limits.max)
        return np.asarray((outside if nodata is None else outside | (values == nodata)).any((1, 2)))

    detail, left = squares - means, np.flatnonzero(unfit(squares))
    while len(left):
        less = np.trunc(detail[left] * _SHRINK).astype(np.int64)
        detail[left] = less + (ranks - less.sum((1, 2), keepdims=True)) // ranks.size
        left = left[unfit(detail[left] + means[left]) & less.any((1, 2))]
    return np.asarray(detail + means)


def _by_input_row(large: Pixels, scale: int) -> Pixels:
    return large.reshape(len(large) // scale, scale, -1)


def _across(small: Pixels, scale: int) -> Pixels:
    """To be added to such rows."""
    return widened(small, scale).reshape(len(small), 1, -1)
