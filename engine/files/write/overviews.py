"""Halves a block for the next overview, without letting its gaps darken the ground."""

import numpy as np

from rs_engine.files.metadata.description import Description
from rs_engine.files.write.contract import Picture
from rs_engine.pictures.gaps import avoid
from rs_engine.pictures.resample import cells
from rs_engine.pixels import DType, Pixels


def halved(picture: Picture, description: Description) -> Picture:
    pixels, footprint = _evened(picture.pixels), picture.footprint
    footprint = None if footprint is None else _evened(footprint[..., None])
    if description.classes:
        return Picture(pixels[::2, ::2], None)
    valid = _valid(pixels, footprint, description.nodata)
    with np.errstate(invalid="ignore"):  # squares with gaps are made again below
        result = _means(pixels)
    if valid is None:
        avoid(description.nodata, result)
        return Picture(result, None)
    counts = _sums(valid, np.dtype(np.uint8))
    y, x, band = np.nonzero(np.broadcast_to((counts > 0) & (counts < 4), result.shape))
    weights = cells(np.broadcast_to(valid, pixels.shape), 2)[y, :, x, :, band]
    means = np.mean(cells(pixels, 2)[y, :, x, :, band], (1, 2), float, where=weights)
    result[y, x, band] = means if result.dtype.kind == "f" else np.rint(means)
    avoid(description.nodata, result)
    np.copyto(result, pixels[::2, ::2], where=counts == 0)
    return Picture(result, None if footprint is None else _sums(footprint, np.dtype(bool))[..., 0])


def _means(pixels: Pixels) -> Pixels:
    if pixels.dtype.kind == "f":
        return np.asarray(_sums(pixels, np.dtype(float)) / 4, pixels.dtype)
    wider = np.dtype(f"{pixels.dtype.kind}{min(8, 2 * pixels.itemsize)}")
    return np.asarray((_sums(pixels, wider) + 2) >> 2, pixels.dtype)


def _sums(array: Pixels, dtype: DType) -> Pixels:
    """Of each square of four, by slices: NumPy reduces short axes many times slower."""
    rows = np.add(array[::2], array[1::2], dtype=dtype)
    return np.asarray(rows[:, ::2] + rows[:, 1::2])


def _evened(array: Pixels) -> Pixels:
    below, right = len(array) % 2, array.shape[1] % 2
    return np.pad(array, [(0, below), (0, right), (0, 0)], mode="edge") if below or right else array


def _valid(pixels: Pixels, footprint: Pixels | None, nodata: float | None) -> Pixels | None:
    valid = footprint
    if nodata is not None:
        valid = pixels != nodata if valid is None else valid & (pixels != nodata)
    if pixels.dtype.kind == "f":
        valid = np.isfinite(pixels) if valid is None else valid & np.isfinite(pixels)
    return None if valid is None or valid.all() else valid
