"""Results as tables of text, which the terminal and the page both show."""

from dataclasses import dataclass, field

from rs_bench.drift import DriftTable
from rs_bench.quality.scores import Scores
from rs_bench.speed.results import Comparison, Conditions, Row, Timings
from rs_engine.selection.drift import IDENTICAL

_BASELINES = ("torch.compile", "ONNX Runtime")
_FEWEST_FOR_P95, _FEWEST_FOR_P99 = 20, 100


@dataclass(frozen=True)
class Table:
    """The first column names the rows. Columns with nothing in them are left out."""

    title: str
    rows: list[dict[str, str]]
    notes: list[str] = field(default_factory=list)

    @property
    def headings(self) -> list[str]:
        headings = dict.fromkeys(heading for row in self.rows for heading in row)
        return [heading for heading in headings if any(row.get(heading) for row in self.rows)]


def figure(value: float | None, digits: int = 3) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def decibels(value: float) -> str:
    return "same" if value >= IDENTICAL else f"{value:.1f}"


def p99(row: Row) -> str:
    """Empty where there were too few frames for one."""
    return figure(row.latency_ms[-1]) if row.latency_runs >= _FEWEST_FOR_P99 else ""


def skips(skipped: dict[str, str]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in skipped.items():
        by_reason.setdefault(reason, []).append(name)
    return [f"skipped {'; '.join(names)}: {reason}" for reason, names in by_reason.items()]


def of_speed(comparison: Comparison) -> list[Table]:
    rates = {row.name: row.rate for row in comparison.rows}
    baselines = {name: rates[name] for name in _BASELINES if name in rates}
    device = ", ".join(filter(None, (comparison.device, comparison.power_mode)))
    peaks = ", ".join(f"{figure(v)} in {k}" for k, v in comparison.peak_teraflops.items())
    notes = [f"the measured peak, in TFLOP/s: {peaks}"] * bool(peaks) + skips(comparison.skipped)
    tables = [
        Table(f"{comparison.title}, on {device}", [_speed(r, baselines) for r in comparison.rows]),
        Table("", [_costs(row) for row in comparison.rows], notes),
    ]
    moments = [
        {"seconds": figure(m.seconds), "MP/s": figure(m.host_to_host), **_conditions(m.conditions)}
        for m in comparison.sustained
    ]
    return tables + [Table(f"sustained, by {comparison.sustained_by}", moments)] * bool(moments)


def of_interfaces(timings: Timings) -> Table:
    rows = [
        {
            "": f"{row.interface} {row.input}",
            "seconds": figure(row.seconds),
            "MP/s": figure(row.megapixels_per_second),
        }
        for row in timings.rows
    ]
    return Table(timings.engine, rows, skips(timings.skipped))


def of_drift(table: DriftTable) -> Table:
    rows = [
        {
            "": f"{row.backend} {row.precision}",
            "mean dB from FP32": decibels(row.mean_psnr),
            "worst": decibels(row.worst_psnr),
            "largest error": str(row.largest_error),
            "dB from the truth": f"{row.truth_psnr:.3f}",
            "loss": f"{row.loss:.3f}",
        }
        for row in table.rows
    ]
    title = f"{table.model}, on {table.pictures} from {table.data}"
    return Table(title, rows, skips(table.skipped))


def of_scores(scores: Scores) -> Table:
    rows = [
        {"": name} | {measure: f"{v:.{4 if v < 10 else 2}f}" for measure, v in row.items()}
        for name, row in scores.rows.items()
    ]
    return Table(f"{scores.pictures} pictures from {scores.data}", rows)


def _speed(row: Row, baselines: dict[str, float]) -> dict[str, str]:
    return {
        "": row.label,
        "MP/s on the device": figure(row.on_device),
        "MP/s host to host": figure(row.host_to_host),
        **{f"x {name}": f"{row.rate / rate:.2f}" for name, rate in baselines.items()},
        "dB from FP32": decibels(row.psnr_from_fp32),
        "p50 ms": figure(row.latency_ms[0]),
        "p95 ms": figure(row.latency_ms[1]) if row.latency_runs >= _FEWEST_FOR_P95 else "",
        "p99 ms": p99(row),
        "share of peak": f"{row.share_of_peak:.0%}" if row.share_of_peak else "",
    }


def _costs(row: Row) -> dict[str, str]:
    shares = [f"{100 * row.shares[s]:.0f}" for s in ("upload", "compute", "download") if row.shares]
    return {
        "": row.label,
        "cold start s": figure(row.cold_start, 2),
        "warm start s": figure(row.warm_start, 2),
        "host MB": f"{row.host_mb:,.0f}",
        "device MB": "" if row.device_mb is None else f"{row.device_mb:,.0f}",
        "% up, compute, down": " ".join(shares),
        "J/MP": figure(row.joules_per_megapixel),
        **_conditions(row.conditions),
    }


def _conditions(conditions: Conditions) -> dict[str, str]:
    return {
        "W": figure(conditions.watts),
        "MHz": figure(conditions.megahertz),
        "°C": figure(conditions.celsius, 2),
        "throttled by": ", ".join(conditions.throttling),
    }
