"""The papers' measures of how like the truth a picture is. All take (H, W) floats from 0 to 255."""

import numpy as np
from scipy.ndimage import correlate, uniform_filter
from skimage.metrics import structural_similarity

from rs_bench.quality.phase_congruency import phase_congruency
from rs_engine.pixels import Pixels

_SCHARR = np.array([[3, 0, -3], [10, 0, -10], [3, 0, -3]]) / 16
_NEIGHBOURS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))  # clockwise


def ssim(first: Pixels, second: Pixels) -> float:
    """Structural similarity, with the Gaussian window of Wang et al. 2004."""
    return float(
        structural_similarity(  # type: ignore[no-untyped-call]
            first, second, data_range=255, gaussian_weights=True, use_sample_covariance=False
        )
    )


def uiq(first: Pixels, second: Pixels, window: int = 8) -> float:
    """The universal quality index of Wang and Bovik 2002. A factor of 0 / 0 counts as 1."""
    inner = np.s_[
        window // 2 : len(first) - (window - 1) // 2,
        window // 2 : first.shape[1] - (window - 1) // 2,
    ]
    x, y, xx, yy, xy = (
        uniform_filter(values.astype(float), window)[inner]
        for values in (first, second, first * first, second * second, first * second)
    )

    def ratio(above: Pixels, below: Pixels) -> Pixels:
        return np.asarray(np.divide(above, below, out=np.ones_like(above), where=below > 1e-6))

    structure = ratio(2 * (xy - x * y), xx + yy - x * x - y * y)
    return float(np.mean(structure * ratio(2 * x * y, x * x + y * y)))


def fsim(first: Pixels, second: Pixels) -> float:
    """The feature similarity of Zhang et al. 2011, which first brings pictures near 256 px."""
    factor = max(1, round(min(first.shape) / 256))
    height, width = (side // factor for side in first.shape)
    pictures = [
        picture[: height * factor, : width * factor]
        .reshape(height, factor, width, factor)
        .mean((1, 3))
        for picture in (first, second)
    ]
    congruencies = [phase_congruency(picture) for picture in pictures]
    gradients = [
        np.hypot(*(correlate(picture, kernel, mode="constant") for kernel in (_SCHARR, _SCHARR.T)))
        for picture in pictures
    ]

    def likeness(a: Pixels, b: Pixels, floor: float) -> Pixels:
        return np.asarray((2 * a * b + floor) / (a * a + b * b + floor))

    both = likeness(congruencies[0], congruencies[1], 0.85) * likeness(
        gradients[0], gradients[1], 160
    )
    return float(np.average(both, weights=np.maximum(*congruencies) + 1e-12))


def local_binary_patterns(picture: Pixels) -> Pixels:
    """A bit for each strictly greater neighbour. Libraries set it for an equal one too."""
    centre = picture[1:-1, 1:-1]
    height, width = centre.shape
    bits = [picture[y : y + height, x : x + width] > centre for y, x in _NEIGHBOURS]
    return np.packbits(bits, axis=0).squeeze(0)


def lbp_comparison(first: Pixels, second: Pixels) -> tuple[float, float]:
    """The share of the two histograms that does not overlap, and the variance between the maps."""
    maps = [local_binary_patterns(np.rint(picture)) for picture in (first, second)]
    counts = [np.bincount(codes.ravel(), minlength=256) for codes in maps]
    apart = np.abs(counts[0] - counts[1]).sum() / (2 * maps[0].size)
    return float(apart), float(np.var(maps[0].astype(float) - maps[1]))
