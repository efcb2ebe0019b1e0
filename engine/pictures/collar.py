"""Finds the black or white collar round a scene that declares no nodata."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rs_engine.pixels import Pixels

CORNER_SIDE = 8  # of the patch that is looked at in each corner
_LEAST_RUN = 8  # pixels, below which black or white is taken for shadow or glint


def collar_values(corners: Sequence[Pixels]) -> set[float]:
    """Those that fill a corner. Each patch is flipped so that its corner is first."""
    return {
        value
        for patch in corners
        for value in _candidates(patch)
        if (patch[0, 0] == value).all() and _solid(patch, value).sum() >= _LEAST_RUN
    }


def collar_in(
    pixels: Pixels, valid: Pixels, at_edge: Sequence[bool], values: Callable[[], set[float]]
) -> Pixels | None:
    """(H, W): where a part of a scene shows the collar, or None if it shows none.

    `at_edge` tells whether its top, bottom, left and right are the scene's. The collar is what
    joins a corner of the scene, or runs out of this part towards one. `values` is asked only if
    something does, so that most parts cost no reading elsewhere.
    """
    found, rim = None, np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    for value in _candidates(pixels):
        if not _solid(rim, value).any():
            continue
        seeds = _seeds(pixels, value, at_edge) & valid
        if seeds.any() and value in values():
            joined = _flooded(seeds, _solid(pixels, value))
            found = joined if found is None else found | joined
    return found


def _candidates(pixels: Pixels) -> tuple[float, float]:
    limits = np.finfo(pixels.dtype) if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype)
    return 0, limits.max


def _solid(pixels: Pixels, value: float) -> Pixels:
    return np.asarray(np.logical_and.reduce([band == value for band in np.moveaxis(pixels, -1, 0)]))


def _seeds(pixels: Pixels, value: float, at_edge: Sequence[bool]) -> Pixels:
    seeds = np.zeros(pixels.shape[:2], bool)
    sides: list[tuple[int | slice, ...]] = [np.s_[0, :], np.s_[-1, :], np.s_[:, 0], np.s_[:, -1]]
    for side, is_edge in zip(sides, at_edge, strict=True):
        solid = _solid(pixels[side], value)
        if not solid.any():
            continue
        seeds[side][[0, -1]] |= solid[[0, -1]]
        if not is_edge and len(solid) >= _LEAST_RUN:
            runs = sliding_window_view(solid, _LEAST_RUN).all(axis=1)
            seeds[side][: len(runs)] |= runs
    return seeds


def _flooded(seeds: Pixels, solid: Pixels) -> Pixels:
    """All of `solid` that joins the seeds, spread along whole rows and columns in turn."""
    across, down = _numbered_runs(solid), _numbered_runs(solid.T).T
    reached, runs = seeds[solid], (across[solid], down[solid])
    while True:
        before = np.count_nonzero(reached)
        for numbers in runs:
            is_reached = np.zeros(numbers.max() + 1, bool)
            is_reached[numbers[reached]] = True
            reached = is_reached[numbers]
        if np.count_nonzero(reached) == before:
            result = np.zeros_like(solid)
            result[solid] = reached
            return result


def _numbered_runs(solid: Pixels) -> Pixels:
    starts = solid.copy()
    starts[:, 1:] &= ~solid[:, :-1]
    return np.cumsum(starts, dtype=np.int32).reshape(solid.shape)
