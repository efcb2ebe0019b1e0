"""The page's charts and pictures, each as an address that holds its own data."""

import base64
import io
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from PIL import Image

from rs_bench.report.tables import decibels
from rs_bench.speed.results import Comparison, Row
from rs_engine.pictures.resample import repeated
from rs_engine.pixels import Pixels

_OURS, _RIVAL = "#1f6feb", "#8c8c8c"
_MARKERS = "osD^v<>P*Xph"
_ERROR_GAIN = 32
_BEST_SHOWN = 75.0  # dB: any more is as good as the same


@dataclass(frozen=True)
class Figure:
    caption: str
    address: str


def charts(comparison: Comparison) -> list[Figure]:
    if not comparison.rows:
        return []
    drawn = [("Speed against drift", _speed_against_drift), ("Latency spread", _latency_spread)]
    drawn += [("Sustained", _sustained)] * bool(comparison.sustained)
    figures = []
    for caption, draw in drawn:
        canvas = Canvas((6.2, max(3.4, 0.25 * len(comparison.rows))), layout="constrained")
        axes = canvas.add_subplot()
        axes.grid(alpha=0.25)
        draw(axes, comparison)
        canvas.savefig(buffer := io.BytesIO(), format="svg")
        figures.append(Figure(caption, _address("svg+xml", buffer)))
    return figures


def pictures(comparison: Comparison) -> list[Figure]:
    """Before and after, and the error of the first row of each backend and precision."""
    source, reference = comparison.pictures["input"], comparison.pictures["FP32"]
    shown = [
        ("Before", repeated(source, len(reference) // len(source))),
        ("After, in FP32", reference),
    ]
    for row in {(r.name, r.precision): r for r in reversed(comparison.rows)}.values():
        if row.is_ours:
            error = np.abs(comparison.pictures[row.label].astype(np.int16) - reference).max(axis=2)
            caption = f"{row.label}: {decibels(row.psnr_from_fp32)} dB"
            shown += [(caption, comparison.pictures[row.label])]
            shown += [
                (f"Its error, x{_ERROR_GAIN}", (error * _ERROR_GAIN).clip(max=255)[..., None])
            ]
    return [Figure(caption, png(picture)) for caption, picture in shown]


def _speed_against_drift(axes: Axes, comparison: Comparison) -> None:
    for row, marker in zip(comparison.rows, cycle(_MARKERS)):
        place = row.rate, min(row.psnr_from_fp32, _BEST_SHOWN)
        axes.plot(*place, marker, color=_colour(row), label=row.label)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False)
    axes.set(xlabel="input MP/s", ylabel=f"dB from FP32, up to {_BEST_SHOWN:.0f}")
    _logarithmic(axes)
    axes.margins(0.15)


def _latency_spread(axes: Axes, comparison: Comparison) -> None:
    rows = comparison.rows[::-1]
    for y, row in enumerate(rows):
        axes.plot(
            row.known_latency_ms,
            [y] * len(row.known_latency_ms),
            "|-",
            color=_colour(row),
            markersize=9,
        )
    axes.set_yticks(range(len(rows)), [row.label for row in rows], size=8, parse_math=False)
    axes.set_xlabel("ms: p50, and p95 and p99 where there were frames enough")
    _logarithmic(axes)


def _sustained(axes: Axes, comparison: Comparison) -> None:
    minutes = [moment.seconds / 60 for moment in comparison.sustained]
    rates = [moment.host_to_host for moment in comparison.sustained]
    axes.plot(minutes, rates, ".-", color=_OURS)
    axes.set(xlabel="minutes", ylabel="input MP/s", ylim=(0, 1.1 * max(rates)))
    if any(heat := [moment.conditions.celsius for moment in comparison.sustained]):
        other = axes.twinx()
        other.plot(minutes, np.array(heat, float), color="#d1242f")
        other.set_ylabel("°C", color="#d1242f")


def _logarithmic(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _colour(row: Row) -> str:
    return _OURS if row.is_ours else _RIVAL


def png(picture: Pixels) -> str:
    visible = picture[..., :3] if picture.shape[2] >= 3 else picture[..., 0]
    Image.fromarray(visible.astype(np.uint8)).save(buffer := io.BytesIO(), "PNG")
    return _address("png", buffer)


def _address(kind: str, buffer: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
