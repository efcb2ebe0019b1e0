"""Shows comparisons as a table, or saves them as JSON."""

import importlib.metadata
import json
import os
import platform
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rs_bench.speed import Comparison
from rs_engine import console

_BASELINES = ("torch.compile", "ONNX Runtime")
_PACKAGES = ("rs-engine", "torch", "triton", "openvino", "onnxruntime", "onnxruntime-gpu")


def show(comparison: Comparison) -> None:
    title = f"{comparison.model}, {comparison.width} x {comparison.height}, on {comparison.device}"
    rates = {row.name: row.megapixels_per_second for row in comparison.rows}
    baselines = [name for name in _BASELINES if name in rates]
    table = Table("", "", "", title=Text(title), title_justify="left", box=box.SIMPLE_HEAD)
    for heading in (
        "warm-up\ns",
        "ms",
        "input\nMP/s",
        "dB from\nFP32",
        *(f"x\n{b}" for b in baselines),
    ):
        table.add_column(heading, justify="right")
    for row in comparison.rows:
        table.add_row(
            *(row.name, row.precision, row.scope),
            *(f"{row.warm_up_seconds:.1f}", f"{row.milliseconds:.2f}"),
            f"{row.megapixels_per_second:.4g}",
            "same" if row.psnr_from_fp32 is None else f"{row.psnr_from_fp32:.1f}",
            *(f"{row.megapixels_per_second / rates[name]:.2f}" for name in baselines),
        )
    Console(width=max(Console().width, 120)).print(table)
    for name, reason in comparison.skipped.items():
        console.say(f"skipped {name}: {reason}")


def save(comparisons: list[Comparison], path: Path) -> None:
    versions = {}
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    machine = {"platform": platform.platform(), "cores": os.cpu_count(), "versions": versions}
    content = {"machine": machine, "comparisons": list(map(asdict, comparisons))}
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
