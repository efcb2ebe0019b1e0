"""Cloud masks: their values, and how two of them compare."""

from dataclasses import astuple, dataclass

import numpy as np

from rs_engine.pixels import Pixels

CLEAR, CLOUD, SHADOW, NO_DATA = 0, 1, 2, 255


def as_mask(probability: Pixels) -> Pixels:
    """From a cloud model's output, in 8 bits or in [0, 1]."""
    return (probability > (127 if probability.dtype == np.uint8 else 0.5)).view(np.uint8)


def as_classes(probabilities: Pixels) -> Pixels:
    """(H, W, 1), from that of cloud and, in any second band, of shadow. Cloud wins."""
    found = as_mask(probabilities)
    cloud = found[..., :1]
    return cloud if found.shape[2] == 1 else np.where(cloud, cloud, found[..., 1:] * SHADOW)


@dataclass(frozen=True)
class Confusion:
    """Counts of pixels. A share of nothing is perfect: no cloud was there to miss or invent."""

    found: int = 0
    invented: int = 0
    missed: int = 0
    clear: int = 0

    @classmethod
    def between(cls, cloud: Pixels, truth: Pixels) -> "Confusion":
        """The counts for a boolean mask against a boolean truth."""
        cases = (cloud & truth, cloud & ~truth, ~cloud & truth, ~cloud & ~truth)
        return cls(*(int(np.count_nonzero(case)) for case in cases))

    def __add__(self, other: "Confusion") -> "Confusion":
        return Confusion(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def iou(self) -> float:
        return 1 - _share(self.invented + self.missed, self.found)

    @property
    def recognition_rate(self) -> float:
        """Of all pixels, those given the right class."""
        return 1 - _share(self.invented + self.missed, self.found + self.clear)

    @property
    def precision(self) -> float:
        """Of the pixels called cloud, those that are."""
        return 1 - _share(self.invented, self.found)

    @property
    def false_detection_rate(self) -> float:
        """Of the clear pixels, those called cloud."""
        return _share(self.invented, self.clear)

    @property
    def miss_rate(self) -> float:
        """Of the cloudy pixels, those called clear."""
        return _share(self.missed, self.found)


def _share(part: int, rest: int) -> float:
    return part / (part + rest) if part else 0.0
