"""Filters that give exactly zero on flat ground, in FP32, FP16 and BF16 alike."""

import numpy as np

from rs_engine.pixels import Pixels

_BF16_STEPS = 256  # every whole number up to this is exact in BF16, and so in FP16
_FINEST_STEP = 2.0**-14  # the smallest normal FP16 number


def summing_to_zero(filters: Pixels) -> Pixels:
    """Rounds (out, in, height, width) filters, which nearly sum to zero, so that they do exactly.

    Each becomes whole multiples of one power of two. It is their running sum that is rounded.
    """
    taps = filters.reshape(*filters.shape[:2], -1)
    largest = np.abs(taps).max(2, keepdims=True)
    step = np.exp2(np.ceil(np.log2(np.maximum(largest / (_BF16_STEPS - 2), _FINEST_STEP))))
    sums = np.rint(np.cumsum(taps / step, 2))
    sums[..., -1] = 0
    return np.asarray(np.diff(sums, prepend=0) * step, np.float32).reshape(filters.shape)
