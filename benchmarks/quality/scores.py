"""Quality figures, as they are saved."""

from dataclasses import dataclass, field

from rs_engine.pixels import Pixels


@dataclass(frozen=True)
class Gain:
    """A gain over bicubic in dB: the mean of the samples, and their 10th and 90th percentiles."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class BandScore:
    """One band, on clean inputs unless named."""

    gains: dict[str, Gain]  # by the kind of input
    rmse: float  # in the data's own units


@dataclass(frozen=True)
class Assessment:
    """How one model, or one plain resampler, does on the imagery."""

    gains: dict[str, Gain]  # of the visible bands, by the kind of input
    bands: dict[str, BandScore]
    ndvi_error: float | None  # the root mean square, on clean inputs
    shift: float  # of local means, in 255ths of the range, when the pixels are enlarged as they are
    invented_stripe: float  # in the same levels, on plain grain

    @property
    def field_score(self) -> float:
        return sum(gain.mean for gain in self.gains.values()) / len(self.gains)


@dataclass(frozen=True)
class Crop:
    """The same ground at 1:1, in 8 bits: by Lanczos, by a model and, if it is known, in truth."""

    caption: str
    model: str
    plain: Pixels
    drawn: Pixels
    truth: Pixels | None


@dataclass
class Scores:
    """All of one run. `rows` has the papers' measures for each model, or a cloud model's rates."""

    data: str
    pictures: int
    rows: dict[str, dict[str, float]] = field(default_factory=dict)
    compared_pictures: int = 0  # of them, those behind SSIM, FSIM, UIQ and LBP
    assessments: dict[str, Assessment] = field(default_factory=dict)
    verdict: str = ""
    crops: list[Crop] = field(default_factory=list, repr=False)  # not in the JSON
