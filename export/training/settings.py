"""All that decides a run's result. A run is resumed only with the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

DEFAULT_FIELD_SHARE = 0.65
DEFAULT_CLEAR_SHARE = 0.3
DEFAULT_FEATURES = "vgg19"


@dataclass(frozen=True)
class Settings:
    """What is None comes from the model's recipe."""

    model: str
    data: Sequence[Path]
    clear: Sequence[Path] = ()
    weights: str | None = None
    steps: int | None = None
    adversarial_steps: int | None = None  # the last of `steps`
    batch: int | None = None
    patch: int | None = None
    rate: float | None = None  # the pixel stage's
    adversarial_rate: float | None = None  # the generator's
    field_share: float = DEFAULT_FIELD_SHARE
    clear_share: float = DEFAULT_CLEAR_SHARE
    features: str = DEFAULT_FEATURES
    plain_gan: bool = False
    fusion_weight: float | None = None
    seed: int = 0
    teacher: str | None = None
