"""How close two pictures are."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rs_engine.pictures.resample import cells
from rs_engine.pixels import Pixels

_STRIPE_SQUARE = 32


def psnr(first: Pixels, second: Pixels, *, peak: float = 255.0, border: int = 0) -> float:
    """The PSNR in dB, over all bands, leaving out `border` pixels on every side."""
    inner = np.s_[border : first.shape[0] - border, border : first.shape[1] - border]
    error = float(np.mean(np.square(first[inner].astype(np.float32) - second[inner]), dtype=float))
    return 10 * math.log10(peak**2 / error) if error else math.inf


def faithfulness(small: Pixels, large: Pixels) -> float:
    """The PSNR of an upscaled picture in [0, 1], averaged back down, against its source."""
    height, width, bands = small.shape
    reduced = large.reshape(height, len(large) // height, width, -1, bands).mean(axis=(1, 3))
    return psnr(small, reduced, peak=1.0)


def invented_stripe(large: Pixels, scale: int) -> float:
    """The amplitude of the strongest wave, in any 32 px square, too fine for the input to hold."""
    side = _STRIPE_SQUARE
    squares = sliding_window_view(large.mean(2), (side, side))[:: side // 2, :: side // 2]
    window = np.outer(np.hanning(side), np.hanning(side))
    centred = squares - squares.mean((2, 3), keepdims=True)
    waves = 2 * np.abs(np.fft.fft2(centred * window)) / window.sum()
    frequency = np.abs(np.fft.fftfreq(side))
    return float(waves[..., np.maximum.outer(frequency, frequency) > 0.8 / scale].max(initial=0))


def mean_shift(small: Pixels, large: Pixels, side: int = 8) -> float:
    """The mean change, in the input's units, of the mean of each square of input pixels."""
    scale, side = len(large) // len(small), min(side, *small.shape[:2])
    height, width = (size // side * side for size in small.shape[:2])
    before = cells(small[:height, :width], side).mean((1, 3))
    after = cells(large[: scale * height, : scale * width], scale * side).mean((1, 3))
    return float(np.abs(after - before).mean())
