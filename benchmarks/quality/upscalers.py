"""Scores upscalers on a user's imagery, beside bicubic and Lanczos."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from rs_bench.quality.inputs import KINDS, RESAMPLERS, resampled
from rs_bench.quality.papers import PaperMeasures
from rs_bench.quality.samples import Sample, samples_of
from rs_bench.quality.scores import Assessment, BandScore, Crop, Gain, Scores
from rs_bench.quality.verdict import verdict
from rs_engine import Engine
from rs_engine.errors import InputError
from rs_engine.pictures.metrics import invented_stripe, mean_shift
from rs_engine.pictures.patterns import plain_grain
from rs_engine.pipeline.pipeline import Progress
from rs_engine.pixels import Pixels

Enlarge: TypeAlias = Callable[[Sample, Pixels], Pixels]

_CROP = 320  # in output pixels: it fits a phone at 1:1
_OWN_SIDE, _OWN_SAMPLES = 80, 16  # of the user's pixels that are enlarged as they are
_COMPARED_PIXELS = 3 << 19  # for the papers' slow measures
_LEAST_ERROR = 1e-6
_NEAR_INFRARED = re.compile(r"nir|near.?infra|^b0?8a?$", re.IGNORECASE)


class UpscalerJudge:
    """Reduces samples of `data` in three ways, and scores how well each model restores them.

    `inputs` holds ready-made small pictures, in the truths' order, in place of those ways.
    """

    def __init__(
        self,
        data: str | Path,
        inputs: Path | None,
        scale: int,
        luma: bool,
        features: str | None,
        *,
        every_picture: bool = False,
    ) -> None:
        self._scale, self._papers = scale, PaperMeasures(scale, luma, features)
        self._samples = samples = samples_of(
            str(data), scale * (1 if inputs else 2), whole=bool(inputs)
        )
        if inputs:
            self._inputs = {"given": [s.pixels for s in samples_of(str(inputs), 1, whole=True)]}
            sizes = [(len(s.pixels) // scale, s.pixels.shape[1] // scale) for s in samples]
            if [small.shape[:2] for small in self._inputs["given"]] != sizes:
                raise InputError(f"{inputs} must hold the pictures of {data} at 1/{scale} size")
        else:
            self._inputs = {kind: [make(s, scale) for s in samples] for kind, make in KINDS.items()}
        self._first_kind = next(iter(self._inputs))
        pixels = sum(sample.pixels[..., 0].size for sample in samples)
        self._compared_step = 1 if every_picture or inputs else -(-pixels // _COMPARED_PIXELS)
        self._bicubic: dict[str, list[Pixels]] = {}  # its errors
        self.scores = Scores(str(data), len(samples))
        self.scores.compared_pictures = len(samples[:: self._compared_step])
        for name in RESAMPLERS:
            self._add(name, partial(resampled, factor=scale, how=name), lambda _: None)

    def add(self, name: str, engine: Engine, progress: Progress) -> None:
        if (engine.info.task, engine.info.scale) != ("upscale", self._scale):
            raise InputError(f"{name} is not an x{self._scale} upscaler, as the first model is")
        enlarge = partial(_through, engine)
        self.scores.crops += self._crops(name, enlarge, self._add(name, enlarge, progress))
        is_deep = all(sample.pixels.dtype != np.uint8 for sample in self._samples)
        self.scores.verdict = verdict(self.scores.assessments, is_deep=is_deep)

    def _add(self, name: str, enlarge: Enlarge, progress: Progress) -> Pixels:
        """Gives each sample's gain on the first kind of input."""
        errors: dict[str, list[Pixels]] = defaultdict(list)  # each band's MSE, in levels
        measures, ndvi, inner = (
            [],
            [],
            np.s_[self._scale : -self._scale, self._scale : -self._scale],
        )
        for i, sample in enumerate(self._samples):
            truth = sample.levels(sample.pixels[inner])
            for kind, inputs in self._inputs.items():
                result = enlarge(sample, inputs[i])
                squares = np.square(sample.levels(result[inner]) - truth)
                errors[kind].append(squares.mean(0).mean(0) + _LEAST_ERROR)
                if kind == self._first_kind:
                    ndvi += _ndvi_error(sample, result[inner], sample.pixels[inner])
                    if name != "Lanczos":
                        pair = sample.shown(result), sample.shown(sample.pixels)
                        measures.append(self._papers(*pair, slow_ones=i % self._compared_step == 0))
            progress((i + 1) / len(self._samples))
        self._bicubic = self._bicubic or errors
        if measures:
            self.scores.rows[name] = {
                key: float(np.mean([each[key] for each in measures if key in each]))
                for key in measures[0]
            }
        gains = {kind: self._gains(kind, errors, lambda s: np.s_[: s.visible]) for kind in errors}
        self.scores.assessments[name] = Assessment(
            {kind: _spread(each) for kind, each in gains.items()},
            self._by_band(errors),
            float(np.sqrt(np.mean(ndvi))) if ndvi else None,
            float(np.mean([self._shift(sample, enlarge) for sample in self._own_samples()])),
            max(invented_stripe(enlarge(self._samples[0], x), self._scale) for x in plain_grain()),
        )
        return gains[self._first_kind]

    def _gains(
        self, kind: str, errors: dict[str, list[Pixels]], bands_of: Callable[[Sample], object]
    ) -> Pixels:
        """The gain over bicubic in some bands, for each sample that has them."""
        triples = zip(self._samples, self._bicubic[kind], errors[kind], strict=True)
        chosen = [(plain[bands_of(s)], ours[bands_of(s)]) for s, plain, ours in triples]  # type: ignore[call-overload]
        return 10 * np.log10([plain.mean() / ours.mean() for plain, ours in chosen if plain.size])

    def _by_band(self, errors: dict[str, list[Pixels]]) -> dict[str, BandScore]:
        scores = {}
        for band in dict.fromkeys(band for sample in self._samples for band in sample.bands):
            place = partial(_place_of, band)
            in_units = [
                (error * ((sample.white - sample.black) / 255) ** 2)[place(sample)]
                for sample, error in zip(self._samples, errors[self._first_kind], strict=True)
            ]
            gains = {kind: _spread(self._gains(kind, errors, place)) for kind in errors}
            scores[band] = BandScore(gains, float(np.sqrt(np.concatenate(in_units).mean())))
        return scores

    def _own_samples(self) -> list[Sample]:
        return self._samples[:: -(-len(self._samples) // _OWN_SAMPLES)]

    def _shift(self, sample: Sample, enlarge: Enlarge) -> float:
        own = _middle(sample.pixels, _OWN_SIDE)
        return mean_shift(sample.levels(own), sample.levels(enlarge(sample, own)))

    def _crops(self, model: str, enlarge: Enlarge, gains: Pixels) -> list[Crop]:
        def crop(caption: str, sample: Sample, small: Pixels, truth: Pixels | None) -> Crop:
            pair = resampled(sample, small, self._scale, "Lanczos"), enlarge(sample, small)
            plain, drawn = (sample.shown(_middle(x, _CROP)) for x in pair)
            known = None if truth is None else sample.shown(_middle(truth, _CROP))
            return Crop(f"{caption}: {sample.name}", model, plain, drawn, known)

        ranked = np.argsort(gains)
        places = {ranked[len(ranked) // 2]: "Typical", ranked[2 * len(ranked) // 3]: "Typical"}
        places |= {ranked[0]: "The worst"} if len(ranked) > 1 else {}
        crops = [
            crop(
                f"{label}, {gains[i]:+.1f} dB",
                s := self._samples[i],
                self._inputs[self._first_kind][i],
                s.pixels,
            )
            for i, label in places.items()
        ]
        for i in [i for i, label in places.items() if label == "Typical"] or places:
            own = _middle(self._samples[i].pixels, _CROP // self._scale + 16)
            crops.append(crop("Your pixels, enlarged as they are", self._samples[i], own, None))
        return crops


def _through(engine: Engine, sample: Sample, pixels: Pixels) -> Pixels:
    """Enlarges pixels as rs-infer does: the visible bands together, and then the others."""
    if pixels.shape[2] == sample.visible or engine.info.bands > 3 or pixels.shape[2] < 4:
        return engine(pixels)
    return np.dstack([engine(part) for part in np.dsplit(pixels, [sample.visible])])


def _ndvi_error(sample: Sample, result: Pixels, truth: Pixels) -> list[float]:
    """The mean square, if there is near infrared: by name, or as the fourth of four bands."""
    named = [i for i, band in enumerate(sample.bands) if _NEAR_INFRARED.search(band)]
    places = named or [3] * (sample.bands[3:] == ["band 4"])
    if not places or sample.visible < 3:
        return []

    def ndvi(pixels: Pixels) -> Pixels:
        red, infrared = (pixels[..., i].astype(np.float32) for i in (0, places[0]))
        total = infrared + red
        ratio: Pixels = np.divide(infrared - red, total, out=np.zeros_like(total), where=total > 0)
        return ratio.clip(-1, 1)

    return [float(np.mean(np.square(ndvi(result) - ndvi(truth))))]


def _place_of(band: str, sample: Sample) -> list[int]:
    return [i for i, name in enumerate(sample.bands) if name == band]


def _spread(gains: Pixels) -> Gain:
    return Gain(float(gains.mean()), *np.percentile(gains, [10, 90]).tolist())


def _middle(pixels: Pixels, side: int) -> Pixels:
    top, left = (max(0, size - side) // 2 for size in pixels.shape[:2])
    return pixels[top : top + side, left : left + side]
