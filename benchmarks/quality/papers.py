"""The measures that the papers report, of one 8-bit result against its truth."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from rs_bench.quality import similarity
from rs_engine.pictures.metrics import psnr
from rs_engine.pixels import Pixels
from rs_engine.selection.drift import IDENTICAL

Distance: TypeAlias = Callable[[Pixels, Pixels], float]

_LUMINANCE = np.array([0.299, 0.587, 0.114])


class PaperMeasures:
    """The measures, less a `border`. `luma` gives PSNR on luma, and `features` adds a distance."""

    def __init__(self, border: int, luma: bool, features: str | None) -> None:
        self._border, self._luma = border, luma
        self._distance = _feature_distance(features) if features else None

    def __call__(self, result: Pixels, truth: Pixels, *, slow_ones: bool) -> dict[str, float]:
        inner = np.s_[self._border : -self._border, self._border : -self._border]
        pair = result[inner].astype(float), truth[inner].astype(float)
        ours, real = (x @ _LUMINANCE if x.shape[2] == 3 else x[..., 0] for x in pair)
        if self._luma:  # BT.601's 16 to 235, in which published Set5 figures are given
            pair = ours, real = 16 + ours * 219 / 255, 16 + real * 219 / 255
        quick = {
            "MSE": float(np.mean(np.square(pair[0] - pair[1]))),
            "PSNR": min(IDENTICAL, psnr(*pair)),
        }
        if not slow_ones:
            return quick
        histograms, variance = similarity.lbp_comparison(ours, real)
        return quick | {
            "SSIM": similarity.ssim(ours, real),
            "FSIM": similarity.fsim(ours, real),
            "UIQ": similarity.uiq(ours, real),
            "LBP histograms": histograms,
            "LBP variance": variance,
            **({"feature distance": self._distance(result, truth)} if self._distance else {}),
        }


def _feature_distance(source: str) -> Distance:
    import torch

    from rs_export.training.features import Features

    features = Features(source, torch.device("cpu"))

    def distance(first: Pixels, second: Pixels) -> float:
        pair = (
            torch.tensor(picture[None]).permute(0, 3, 1, 2) / 255 for picture in (first, second)
        )
        return features.distance(*pair).item()

    return distance
