"""Cloudy scenes as users see them: raw, stretched or burnt out, at many scales, and in grey."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from rs_engine.pictures.clouds import CLOUD, SHADOW
from rs_engine.pictures.patterns import as_bytes
from rs_engine.pixels import Pixels
from rs_export.training.imagery import Imagery, Patch
from rs_export.training.samples import Samples, turned

MOST_ZOOM = 3.2  # either way

_TONES = {"raw": 0.5, "stretched": 0.22, "true colour": 0.2, "grey": 0.08}
_UNZOOMED_SHARE, _BLURRED_SHARE, _CRUDE_SHARE, _OWN_STRETCH_SHARE = 0.3, 0.12, 0.2, 0.25
_OTHER_GROUND_SHARE, _OPAQUE_OVER_GROUND = 0.8, 2.5
_WHITE_OVER_GROUND = (1.6, 7.0)  # true colour puts white at a few times the ground's reflectance


class CloudSamples(Samples):
    """Images with a mask for cloud and, with `shadows`, one for shadow. `clear` has neither."""

    def __init__(
        self,
        labelled: Sequence[Imagery],
        clear: Sequence[Imagery],
        clear_share: float,
        patch: int,
        seed: int,
        *,
        shadows: bool = False,
    ) -> None:
        super().__init__(seed)
        self._labelled, self._clear, self._side = labelled, clear, patch
        self._clear_share, self._classes = clear_share, [CLOUD, SHADOW] if shadows else [CLOUD]
        self.kinds = list(_TONES)

    def _training_pair(self, random: np.random.Generator) -> tuple[Pixels, Pixels]:
        tone = random.choice(self.kinds, p=list(_TONES.values()))
        return self._pair(tone, random, validation=False)

    def _validation_pair(self, number: int, random: np.random.Generator) -> tuple[Pixels, Pixels]:
        return self._pair(self.kinds[number % len(self.kinds)], random, validation=True)

    def _pair(
        self, tone: str, random: np.random.Generator, *, validation: bool
    ) -> tuple[Pixels, Pixels]:
        is_clear = bool(self._clear) and random.random() < self._clear_share
        sources = self._clear if is_clear else self._labelled
        source = sources[int(random.integers(len(sources)))]
        zoom = 1 if random.random() < _UNZOOMED_SHARE else MOST_ZOOM ** random.uniform(-1, 1)
        side = min(int(self._side * zoom), source.largest_side)
        patch = source.patch(side, random, validation=validation)
        if is_clear and tone == "true colour" and random.random() < 0.7:
            tone = "raw"  # such imagery mostly comes rendered already
        image = self._resized(patch.pixels.astype(np.float32), crude=random.random() < _CRUDE_SHARE)
        if not is_clear and not validation and random.random() < _OTHER_GROUND_SHARE:
            other = source.patch(self._side, random, validation=False)
            image = _over_other_ground(image, patch.ground_level, other, random)
        if random.random() < _OWN_STRETCH_SHARE:  # a chip that was cut out before it was stretched
            patch = replace(patch, overview=image[::4, ::4].reshape(-1, 3))
        if tone != "raw" and random.random() < 0.7:
            # Deep imagery is stretched before it is rounded to 8 bits, so it shows no contours.
            image = cv2.GaussianBlur(image, (0, 0), 0.5) + random.uniform(0, 0.3) * (
                random.standard_normal(image.shape, np.float32)
            )
        if random.random() < _BLURRED_SHARE:
            image = cv2.GaussianBlur(image, (0, 0), random.uniform(0.4, 1.5))
        labels = np.zeros((side, side), np.uint8) if patch.labels is None else patch.labels
        masks = [self._resized((labels == kind) * np.uint8(255)) > 127 for kind in self._classes]
        pair = as_bytes(_toned(image, tone, patch, random)), np.dstack(masks) * np.uint8(255)
        image, truth = turned(pair, random)
        return image, truth

    def _resized(self, picture: Pixels, *, crude: bool = False) -> Pixels:
        careful = cv2.INTER_AREA if len(picture) > self._side else cv2.INTER_CUBIC
        how = cv2.INTER_LINEAR if crude else careful
        return cv2.resize(picture, (self._side, self._side), interpolation=how)


def _over_other_ground(
    image: Pixels, ground_level: float, other: Patch, random: np.random.Generator
) -> Pixels:
    """Adds the detail of `other`, if it is clear, so that no cloud is known by its ground."""
    if other.labels is None or other.labels.any():
        return image
    detail = other.pixels - other.pixels[::4, ::4].mean((0, 1), np.float32)
    detail += random.normal(0, 1.5, 3).astype(np.float32)
    opaque = _OPAQUE_OVER_GROUND * max(ground_level, 1)
    through = ((opaque - image[..., 2:]) / (opaque - ground_level)).clip(0, 1)
    return np.asarray((image + random.uniform(0.3, 1) * through * detail).clip(0, 255))


def _toned(image: Pixels, tone: str, patch: Patch, random: np.random.Generator) -> Pixels:
    """The image as a viewer would show it in that tone, from 8-bit levels to [0, 1]."""
    if tone == "grey":
        colour = _toned(image, str(random.choice(list(_TONES)[:-1])), patch, random)
        return (colour @ random.dirichlet(np.ones(3)).astype(np.float32))[..., None].repeat(3, 2)
    if tone == "raw":
        gains = random.uniform(0.85, 1.2) * random.uniform(0.97, 1.03, 3)
        return image * (gains / 255).astype(np.float32)
    each_band = 0 if random.random() < 0.35 else None
    if tone == "stretched":
        cuts = random.uniform(0, 3, 2) * (random.random(2) < 0.7)
        black, white = np.percentile(patch.overview, [cuts[0], 100 - cuts[1]], axis=each_band)
    else:
        black = np.percentile(patch.overview, 0.5, axis=each_band) * random.uniform(0.65, 1)
        ground = np.maximum(patch.ground_level - black.mean(), 4)
        white = black + ground * np.exp(random.uniform(*np.log(_WHITE_OVER_GROUND)))
    unit = (image - black.astype(np.float32)) / np.maximum(white - black, 1).astype(np.float32)
    gamma = 1 if random.random() < 0.5 else random.uniform(0.5, 1.2)
    return np.asarray(unit.clip(0, 1) ** np.float32(gamma))
