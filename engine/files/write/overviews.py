"""Halves a block for the next overview, without letting its gaps darken the ground."""

import numpy as np

from rs_engine.files.metadata.description import Description
from rs_engine.files.write.contract import Picture
from rs_engine.pictures.gaps import avoid
from rs_engine.pictures.resample import cells, square_sums, strips
from rs_engine.pixels import Pixels


def halved(picture: Picture, description: Description) -> Picture:
    pixels, footprint = _evened(picture.pixels), picture.footprint
    footprint = None if footprint is None else _evened(footprint[..., None])
    height, width, bands = pixels.shape
    result = np.empty((height // 2, width // 2, bands), pixels.dtype)
    for rows in strips(len(result), width * bands // 2):
        part = np.s_[2 * rows.start : 2 * rows.stop]
        shown = None if footprint is None else footprint[part]
        _average(pixels[part], shown, description.nodata, result[rows])
    for band in description.classes:
        result[..., band] = pixels[::2, ::2, band]
    if footprint is not None:
        footprint = footprint[::2, :, 0] | footprint[1::2, :, 0]
        footprint = np.ascontiguousarray(footprint).view(np.uint16) != 0  # two columns at once
    return Picture(result, footprint)


def _average(pixels: Pixels, footprint: Pixels | None, nodata: float | None, out: Pixels) -> None:
    is_float = pixels.dtype.kind == "f"
    wider = float if is_float else f"{pixels.dtype.kind}{min(8, 2 * pixels.itemsize)}"
    with np.errstate(invalid="ignore"):  # squares with gaps are made again below
        rows = np.add(pixels[::2], pixels[1::2], dtype=wider)
        if not is_float:
            rows += 1  # twice in each square, which rounds its mean
        for band in range(pixels.shape[2]):
            sums = rows[:, ::2, band] + rows[:, 1::2, band]
            out[..., band] = sums / 4 if is_float else sums >> 2
    valid = _valid(pixels, footprint, nodata)
    if valid is None:
        avoid(nodata, out)
    elif valid.any():
        counts = square_sums(valid, 2, np.dtype(np.uint8))
        y, x = np.nonzero(np.logical_or.reduce(np.moveaxis((counts & 3) != 0, 2, 0)))
        weights = cells(valid, 2)[y, :, x]
        totals = np.where(weights, cells(pixels, 2)[y, :, x], 0).sum((1, 2), float)
        means = totals / np.maximum(counts[y, x], 1)
        out[y, x] = np.where(counts[y, x], means if is_float else np.rint(means), out[y, x])
        if nodata is not None:
            moved = out.copy()
            avoid(nodata, moved)
            np.copyto(out, moved, where=counts != 0)


def _evened(array: Pixels) -> Pixels:
    below, right = len(array) % 2, array.shape[1] % 2
    return np.pad(array, [(0, below), (0, right), (0, 0)], mode="edge") if below or right else array


def _valid(pixels: Pixels, footprint: Pixels | None, nodata: float | None) -> Pixels | None:
    valid = None if footprint is None or footprint.all() else footprint
    tests = [np.isfinite(pixels)] if pixels.dtype.kind == "f" else []
    if nodata is not None:
        tests.append(pixels != (int(nodata) if nodata % 1 == 0 and not tests else nodata))
    for test in tests:
        if not test.all():
            valid = (
                test if valid is None else test & valid.repeat(test.shape[2] // valid.shape[2], 2)
            )
    return valid
