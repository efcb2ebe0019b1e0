"""Brings pixels of any dtype into a plan's range, and its results back into their units."""

from collections.abc import Callable

import numpy as np

from rs_engine.errors import InputError
from rs_engine.pixels import Pixels

_SAMPLES = 1 << 18


def normalise(frame: Pixels) -> tuple[Pixels, Callable[[Pixels], Pixels]]:
    """(H, W, C) as uint8 or as float32 in [0, 1], and the function that undoes that."""
    if frame.dtype == np.uint8:
        return frame, lambda result: result
    lowest, highest = float(frame.min()), float(frame.max())
    if not np.isfinite([lowest, highest]).all():
        raise InputError("the array holds NaN or infinity: fill those pixels first")
    dtype = frame.dtype
    if _is_unit_range(frame, lowest, highest):
        return frame.astype(np.float32, copy=False), lambda result: result.astype(dtype, copy=False)

    black, white = value_range(frame, lowest, highest)
    exact = frame.astype(np.result_type(dtype, np.float32))
    inside = exact.clip(black, white)
    excess = exact - inside

    def restore(result: Pixels) -> Pixels:
        values: Pixels = result.astype(excess.dtype, copy=False) * (white - black) + black
        if (black, white) != (lowest, highest):
            # What the network never saw is added back, block by block.
            height, width, bands = excess.shape
            cells = values.reshape(height, len(values) // height, width, -1, bands)
            cells += excess[:, None, :, None]
        values.clip(lowest, highest, out=values)
        if dtype.kind != "f":
            np.rint(values, out=values)
        return values.astype(dtype, copy=False)

    return ((inside - black) / (white - black or 1)).astype(np.float32, copy=False), restore


def _is_unit_range(frame: Pixels, lowest: float, highest: float) -> bool:
    return frame.dtype.kind == "f" and lowest >= 0 and highest <= 1


def value_range(frame: Pixels, lowest: float, highest: float) -> tuple[float, float]:
    """Black and white. A few extreme pixels must not squeeze the rest into a few levels."""
    if _is_unit_range(frame, lowest, highest):
        return 0, 1
    stride = max(1, round((frame.size / _SAMPLES) ** 0.5))
    low, high = map(float, np.percentile(frame[::stride, ::stride].astype(float), [0.1, 99.9]))
    margin = (high - low) / 2
    return (max(lowest, low - margin), min(highest, high + margin)) if margin else (lowest, highest)
