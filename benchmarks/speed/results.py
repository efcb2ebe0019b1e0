"""The figures that a speed run keeps. MP/s counts input megapixels, and None is not measured."""

from dataclasses import dataclass, field

from rs_bench.contenders import OURS
from rs_engine.pixels import Pixels

GENERATED = "generated"

_FEWEST_RUNS = (1, 20, 100)  # for p50, p95 and p99 to mean anything


@dataclass(frozen=True)
class Conditions:
    """While a contender ran."""

    watts: float | None = None
    megahertz: float | None = None
    celsius: float | None = None
    throttling: tuple[str, ...] = ()


@dataclass(frozen=True)
class Row:
    """One contender at one size."""

    name: str
    precision: str
    setting: str  # the tile, batch and slots that were asked for
    on_device: float | None  # MP/s
    host_to_host: float | None  # MP/s
    latency_ms: tuple[float, ...]  # p50, p95 and p99 of single frames
    latency_runs: int
    psnr_from_fp32: float
    cold_start: float | None  # seconds to the first result, with empty caches
    warm_start: float | None
    host_mb: float
    device_mb: float | None
    shares: dict[str, float]  # of the device's time: upload, compute and download
    share_of_peak: float | None
    joules_per_megapixel: float | None
    conditions: Conditions

    @property
    def known_latency_ms(self) -> tuple[float, ...]:
        """Those of the percentiles that there were runs enough for."""
        return tuple(self.latency_ms[: sum(self.latency_runs >= least for least in _FEWEST_RUNS)])

    @property
    def is_ours(self) -> bool:
        return self.name.startswith(OURS)

    @property
    def rate(self) -> float:
        """MP/s of the network alone, where that is known: the figure that rivals are given."""
        return self.on_device or self.host_to_host or 0

    @property
    def label(self) -> str:
        return " ".join(filter(None, (self.name, self.precision, self.setting)))


@dataclass(frozen=True)
class Moment:
    seconds: float
    host_to_host: float
    conditions: Conditions


@dataclass
class Comparison:
    """One model at one size."""

    model: str
    width: int
    height: int
    device: str
    power_mode: str | None
    peak_teraflops: dict[str, float] = field(default_factory=dict)  # by precision
    rows: list[Row] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # and why
    sustained_by: str | None = None
    sustained: list[Moment] = field(default_factory=list)
    frame: str = GENERATED  # or the user's pictures, with a digest of their pixels
    # The same ground: the input, FP32's result, and each row's by its label. Not in the JSON.
    pictures: dict[str, Pixels] = field(default_factory=dict, repr=False)

    @property
    def title(self) -> str:
        return f"{self.model}, {self.width} x {self.height}"


@dataclass(frozen=True)
class Timing:
    interface: str
    input: str
    seconds: float
    megapixels_per_second: float | None


@dataclass
class Timings:
    """One model through each interface."""

    engine: str
    rows: list[Timing] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # and why
