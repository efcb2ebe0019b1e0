"""Hides nodata from the network, which would smear its colour into the ground beside it."""

import numpy as np

from rs_engine.pixels import Pixels

_REACH = 12  # pixels; what lies further from the ground hardly sways its result


def filled(pixels: Pixels, valid: Pixels) -> Pixels:
    """A copy in which the ground grows outwards. `valid` has one band, or one for each."""
    if valid.shape[2] > 1:
        return np.dstack([filled(pixels[..., [b]], valid[..., [b]]) for b in range(valid.shape[2])])
    height, width, bands = pixels.shape
    known = np.pad(valid[..., 0], 1)
    if not known.any():
        return np.zeros_like(pixels)
    unknown = np.pad(~valid[..., 0], 1)
    grown = np.pad(pixels, [(1, 1), (1, 1), (0, 0)]).reshape(-1, bands)
    grown[~known.ravel()] = np.median(grown[np.flatnonzero(known)[::61]], axis=0)
    neighbours = (np.arange(-1, 2)[:, None] * (width + 2) + np.arange(-1, 2)).ravel()
    for _ in range(_REACH):
        ring = np.flatnonzero(dilated(known) & unknown)
        around = ring[:, None] + neighbours
        weights = known.ravel()[around]
        means = np.einsum("pn,pnb->pb", weights / weights.sum(1, keepdims=True), grown[around])
        grown[ring] = means if pixels.dtype.kind == "f" else np.rint(means)
        known.ravel()[ring], unknown.ravel()[ring] = True, False
    return grown.reshape(height + 2, width + 2, bands)[1:-1, 1:-1]


def merged(valid: Pixels) -> Pixels:
    """In one band, if all agree."""
    return valid[..., :1] if (valid == valid[..., :1]).all() else valid


def dilated(mask: Pixels) -> Pixels:
    """By one pixel, diagonals included."""
    taller = mask.copy()
    taller[1:] |= mask[:-1]
    taller[:-1] |= mask[1:]
    wider = taller.copy()
    wider[:, 1:] |= taller[:, :-1]
    wider[:, :-1] |= taller[:, 1:]
    return wider


def avoid(nodata: float | None, pixels: Pixels, where: Pixels | None = None) -> None:
    """Moves pixels off the nodata value by the least step, so that none is lost by chance."""
    if nodata is None or not np.isfinite(nodata):
        return
    if pixels.dtype.kind != "f":
        if not (limits := np.iinfo(pixels.dtype)).min <= nodata <= limits.max:
            return
        lost = pixels == int(nodata)
        moved: float = int(nodata) + (1 if nodata < limits.max else -1)
    else:
        # GDAL takes a float within a few rounding steps of nodata for nodata.
        near = float(max(1e-6 * abs(nodata), np.finfo(pixels.dtype).tiny))
        lost = (pixels > np.float64(nodata - near)) & (pixels < np.float64(nodata + near))
        moved = nodata + (-near if nodata > 0 else near)
    if where is not None:
        lost &= where
    if lost.any():
        pixels[lost] = moved
