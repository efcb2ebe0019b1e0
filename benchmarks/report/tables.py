"""Results as tables of text, which the terminal and the page both show."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rs_bench.contenders import OURS
from rs_bench.speed.results import Comparison, Conditions, Row, Timings
from rs_engine.selection.drift import IDENTICAL

if TYPE_CHECKING:  # it imports GDAL, which timing does without
    from rs_bench.drift import DriftTable

_BASELINES = ("torch.compile", "ONNX Runtime")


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


def latencies(row: Row) -> dict[str, str]:
    return {
        f"p{p} ms": figure(ms) for p, ms in zip((50, 95, 99), row.known_latency_ms, strict=False)
    }


def p99(row: Row) -> str:
    return latencies(row).get("p99 ms", "")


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


def of_drift(table: "DriftTable") -> Table:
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


def of_picks(comparisons: Sequence[Comparison]) -> Table:
    """For each model, our fastest setting at the largest size, and what that rate comes to."""
    largest = {c.model: c for c in sorted(comparisons, key=lambda c: c.width * c.height)}
    rows = []
    for model in dict.fromkeys(comparison.model for comparison in comparisons):
        ours = [row for row in largest[model].rows if row.is_ours and row.host_to_host]
        if not ours:
            continue
        best = max(ours, key=lambda row: row.host_to_host or 0)
        rate, backend = best.host_to_host or 0, best.name.removeprefix(f"{OURS} ")
        rows.append(
            {
                "model": model,
                "use": ", ".join(
                    filter(
                        None, (f"--backend {backend} --precision {best.precision}", best.setting)
                    )
                ),
                "720p frames a second": figure(rate / 0.9216),
                "1080p frames a second": figure(rate / 2.0736),
                "a gigapixel takes": _duration(1e3 / rate),
                "measured at": f"{largest[model].width} x {largest[model].height}",
            }
        )
    note = (
        "These are scaled from the rate that was measured, for arrays in memory. Sizes are the "
        "input's. Decoding and writing files or video come on top: see rs-bench interfaces."
    )
    return Table("What to use, and what to expect", rows, [note] * bool(rows))


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{figure(seconds, 2)} s"
    return f"{figure(seconds / 60, 2)} min" if seconds < 7200 else f"{figure(seconds / 3600, 2)} h"


def _speed(row: Row, baselines: dict[str, float]) -> dict[str, str]:
    return {
        "": row.label,
        "MP/s on the device": figure(row.on_device),
        "MP/s host to host": figure(row.host_to_host),
        **{f"x {name}": f"{row.rate / rate:.2f}" for name, rate in baselines.items()},
        "dB from FP32": decibels(row.psnr_from_fp32),
        **dict.fromkeys(["p50 ms", "p95 ms", "p99 ms"], "") | latencies(row),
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
