"""Shows results as tables, or saves them as JSON."""

import importlib.metadata
import json
import os
import platform
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rs_bench.drift import DriftTable
from rs_bench.scores import Scores
from rs_bench.speed import Comparison
from rs_engine import console
from rs_engine.drift import IDENTICAL

_BASELINES = ("torch.compile", "ONNX Runtime")
_PACKAGES = (
    *("rs-engine", "torch", "triton", "openvino"),
    *("onnxruntime", "onnxruntime-gpu", "tensorrt", "tensorrt-rtx"),
)


def show_speed(comparison: Comparison) -> None:
    rates = {row.name: row.megapixels_per_second for row in comparison.rows}
    baselines = [name for name in _BASELINES if name in rates]
    figures = ["warm-up\ns", "ms", "input\nMP/s", "dB from\nFP32", *(f"x\n{b}" for b in baselines)]
    rows = (
        [
            *(row.name, row.precision, row.scope),
            *(f"{row.warm_up_seconds:.1f}", f"{row.milliseconds:.2f}"),
            *(f"{row.megapixels_per_second:.4g}", _decibels(row.psnr_from_fp32)),
            *(f"{row.megapixels_per_second / rates[name]:.2f}" for name in baselines),
        ]
        for row in comparison.rows
    )
    title = f"{comparison.model}, {comparison.width} x {comparison.height}, on {comparison.device}"
    _show(title, 3, figures, rows, comparison.skipped)


def show_drift(table: DriftTable) -> None:
    figures = ["mean dB\nfrom FP32", "worst", "largest\nerror", "dB from\nthe truth", "loss"]
    rows = (
        [
            *(row.backend, row.precision, _decibels(row.mean_psnr), _decibels(row.worst_psnr)),
            *(str(row.largest_error), f"{row.truth_psnr:.3f}", f"{row.loss:.3f}"),
        ]
        for row in table.rows
    )
    _show(f"{table.model}, on {table.pictures} from {table.data}", 2, figures, rows, table.skipped)


def show_scores(scores: Scores) -> None:
    measures = list(next(iter(scores.rows.values())))
    rows = (
        [name, *(f"{value:.{4 if value < 10 else 2}f}" for value in row.values())]
        for name, row in scores.rows.items()
    )
    headings = ["\n".join(measure.rsplit(" ", 1)) for measure in measures]
    _show(f"{scores.pictures} pictures from {scores.data}", 1, headings, rows, {})


def save(results: Sequence[Comparison | DriftTable | Scores], path: Path) -> None:
    versions = {}
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    machine = {"platform": platform.platform(), "cores": os.cpu_count(), "versions": versions}
    content = {"machine": machine, "results": [asdict(result) for result in results]}
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _show(
    title: str, labels: int, figures: list[str], rows: Iterable[list[str]], skipped: dict[str, str]
) -> None:
    table = Table(*[""] * labels, box=box.SIMPLE_HEAD)
    for heading in figures:
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(*map(Text, row))
    console.say(title)
    Console(width=max(Console().width, 120)).print(table)
    for name, reason in skipped.items():
        console.say(f"skipped {name}: {reason}")


def _decibels(value: float) -> str:
    return "same" if value >= IDENTICAL else f"{value:.1f}"
