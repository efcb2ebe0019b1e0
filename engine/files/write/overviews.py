"""Halves a block for the next overview, without letting its gaps darken the ground."""

import numpy as np

from rs_engine.files.metadata.description import Description
from rs_engine.files.write.contract import Picture
from rs_engine.pictures.gaps import avoid
from rs_engine.pictures.resample import cells, copy_bands, over_squares, per_square, strips
from rs_engine.pixels import Pixels


def halved(picture: Picture, description: Description) -> Picture:
    pixels, footprint = _evened(picture.pixels), picture.footprint
    (height, width, bands), nodata = pixels.shape, description.nodata
    result = np.empty((height // 2, width // 2, bands), pixels.dtype)
    shown = None if footprint is None else _evened(footprint[..., None])
    has_own_gaps = nodata is not None or pixels.dtype.kind == "f"
    for rows in strips(len(result), 2 * width * bands):
        part = np.s_[2 * rows.start : 2 * rows.stop]
        copy_bands(result[rows], _means(pixels[part]))
        if has_own_gaps:
            valid = _valid(pixels[part], None if shown is None else shown[part], nodata)
            _mend(result[rows], pixels[part], valid, nodata)
    if shown is not None:
        if not has_own_gaps:
            _mend(result, pixels, shown, None)
        footprint = per_square(np.logical_or, shown, 2)[..., 0]
    for band in description.classes:
        result[..., band] = pixels[::2, ::2, band]
    return Picture(result, footprint)


def _means(pixels: Pixels) -> Pixels:
    """Of each square. No sum needs a wider type, which would cost twice as much."""
    if pixels.dtype.kind == "f":
        with np.errstate(invalid="ignore"):  # squares with gaps are made again
            return over_squares(np.add, pixels * pixels.dtype.type(0.25), 2)[:, ::2]
    # The plain sum wraps, but what it has beyond four times that of the quarters is still right.
    quarters, rest = over_squares(np.add, pixels >> 2, 2), over_squares(np.add, pixels, 2)
    rest -= quarters * 4
    rest += 2
    rest >>= 2
    rest += quarters
    return rest[:, ::2]


def _mend(means: Pixels, pixels: Pixels, valid: Pixels | None, nodata: float | None) -> None:
    """Leaves the gaps out of the squares that are partly ground, and keeps ground off nodata."""
    if valid is None:
        avoid(nodata, means)
        return
    some = per_square(np.logical_or, valid, 2)
    if not some.any():
        return
    mixed = np.flatnonzero(some & ~per_square(np.logical_and, valid, 2)) // valid.shape[2]
    y, x = np.divmod(mixed, means.shape[1])
    weights = cells(valid, 2)[y, :, x]
    counts = weights.sum((1, 2))
    totals = np.where(weights, cells(pixels, 2)[y, :, x], 0).sum((1, 2), float)
    ground = totals / np.maximum(counts, 1)
    means[y, x] = np.where(
        counts, ground if means.dtype.kind == "f" else ground.round(), means[y, x]
    )
    avoid(nodata, means, where=some)


def _evened(array: Pixels) -> Pixels:
    below, right = len(array) % 2, array.shape[1] % 2
    return np.pad(array, [(0, below), (0, right), (0, 0)], mode="edge") if below or right else array


def _valid(pixels: Pixels, footprint: Pixels | None, nodata: float | None) -> Pixels | None:
    valid = None if footprint is None or footprint.all() else footprint
    tests = [np.isfinite(pixels)] if pixels.dtype.kind == "f" else []
    if nodata is not None:
        tests.append(pixels != (int(nodata) if nodata % 1 == 0 and not tests else nodata))
    for test in tests:
        if test.all():
            continue
        if valid is not None:
            for band in range(test.shape[2]):
                test[..., band] &= valid[..., band % valid.shape[2]]
        valid = test
    return valid
