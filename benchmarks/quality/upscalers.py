"""Scores upscalers against the truth, beside bicubic."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeAlias

import numpy as np

from rs_bench.pictures import pictures_in, read_truth
from rs_bench.quality import similarity
from rs_bench.quality.scores import Scores
from rs_engine import Engine
from rs_engine.errors import InputError
from rs_engine.pictures.metrics import psnr
from rs_engine.pictures.resample import bicubic
from rs_engine.pipeline.pipeline import Progress
from rs_engine.pixels import Pixels
from rs_engine.selection.drift import IDENTICAL

Distance: TypeAlias = Callable[[Pixels, Pixels], float]

_LUMINANCE = np.array([0.299, 0.587, 0.114])


class UpscalerJudge:
    """`inputs` holds the small pictures, in the truths' order. Without it they are made."""

    def __init__(
        self, data: Path, inputs: Path | None, scale: int, luma: bool, features: str | None
    ) -> None:
        self._scale, self._luma = scale, luma
        self._distance = _feature_distance(features) if features else None
        self._truths = [read_truth(path, scale) for path in pictures_in(data)]
        sizes = [(len(truth) // scale, truth.shape[1] // scale) for truth in self._truths]
        if inputs:
            self._inputs = [read_truth(path, 1) for path in pictures_in(inputs)]
            if [small.shape[:2] for small in self._inputs] != sizes:
                raise InputError(f"{inputs} must hold the pictures of {data} at 1/{scale} size")
        else:
            self._inputs = [bicubic(t, *size) for t, size in zip(self._truths, sizes, strict=True)]
        self.scores = Scores(str(data), len(self._truths))
        pairs = zip(self._inputs, self._truths, strict=True)
        self._add("bicubic", (bicubic(x, *truth.shape[:2]) for x, truth in pairs), lambda _: None)

    def add(self, name: str, engine: Engine, progress: Progress) -> None:
        if (engine.info.task, engine.info.scale) != ("upscale", self._scale):
            raise InputError(f"{name} is not an x{self._scale} upscaler, as the first model is")
        self._add(name, engine.map(self._inputs), progress)

    def _add(self, name: str, results: Iterable[Pixels], progress: Progress) -> None:
        each = []
        for result, truth in zip(results, self._truths, strict=True):
            each.append(self._measures(result, truth))
            progress(len(each) / len(self._truths))
        self.scores.rows[name] = {key: float(np.mean([m[key] for m in each])) for key in each[0]}

    def _measures(self, result: Pixels, truth: Pixels) -> dict[str, float]:
        inner = np.s_[self._scale : -self._scale, self._scale : -self._scale]
        pair = result[inner].astype(float), truth[inner].astype(float)
        ours, real = (x @ _LUMINANCE if x.shape[2] == 3 else x[..., 0] for x in pair)
        if self._luma:  # BT.601's 16 to 235, in which published Set5 figures are given
            pair = ours, real = 16 + ours * 219 / 255, 16 + real * 219 / 255
        histograms, variance = similarity.lbp_comparison(ours, real)
        return {
            "MSE": float(np.mean(np.square(pair[0] - pair[1]))),
            "PSNR": min(IDENTICAL, psnr(*pair)),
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
