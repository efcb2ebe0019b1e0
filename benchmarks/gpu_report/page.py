"""The report as one page of Markdown, made from whatever the steps have saved so far."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from rs_bench.gpu_report.steps import Ended
from rs_bench.report.tables import Table, decibels, figure, p99, skips
from rs_bench.speed.results import Row

_BASELINE = "torch.compile"


def page(ended: Sequence[Ended], folder: Path, *, is_rehearsal: bool) -> str:
    saved = [folder / f"{step.name}.json" for step in ended]
    runs = {path.stem: json.loads(path.read_bytes()) for path in saved if path.exists()}
    lines = ["# GPU report" + " (a rehearsal on the CPU: no GPU was found)" * is_rehearsal, ""]
    for run in list(runs.values())[:1]:
        machine = run["machine"]
        versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
        lines += [f"{run['results'][0]['device']}, {machine['date']}. {machine['platform']}."]
        lines += [f"{versions}.", ""]
    results = [result for run in runs.values() for result in run["results"]]
    skipped = {
        f"{result['model']} {name}": why
        for result in results
        for name, why in result["skipped"].items()
    }
    notes = [
        "MP/s counts input megapixels. Each ratio is to torch.compile in FP16, in the same run.",
        "Models with no ready INT8 form were calibrated on generated tiles, for timing alone.",
        *skips(skipped),
    ]
    speeds = [line for result in results for line in _speeds(result)]
    steps = [
        {"step": e.name, "result": e.verdict, "seconds": f"{e.seconds:.0f}", "said": e.last_line}
        for e in ended
    ]
    for table in (Table("Speed", speeds, notes), Table("Steps", steps)):
        lines += _markdown(table)
    return "\n".join(lines)


def _speeds(result: dict[str, object]) -> Iterator[dict[str, str]]:
    assert isinstance(result["rows"], list)
    rows = [Row(**row) for row in result["rows"]]
    baseline = next((row.rate for row in rows if row.name == _BASELINE), None)
    for row in rows:
        yield {
            "model": str(result["model"]),
            "size": f"{result['width']} x {result['height']}",
            "run by": row.label,
            "MP/s on the device": figure(row.on_device),
            "host to host": figure(row.host_to_host),
            f"x {_BASELINE}": f"{row.rate / baseline:.2f}" if baseline else "",
            "dB from FP32": decibels(row.psnr_from_fp32),
            "p99 ms": p99(row),
            "cold start s": figure(row.cold_start, 2),
            "warm start s": figure(row.warm_start, 2),
        }


def _markdown(table: Table) -> list[str]:
    headings = table.headings
    rows = [headings, *([_escaped(row.get(h, "")) for h in headings] for row in table.rows)]
    rows.insert(1, ["---"] * len(headings))
    grid = [f"| {' | '.join(cells)} |" for cells in rows] if table.rows else ["Nothing yet."]
    return [f"## {table.title}", "", *grid, "", *(f"- {_escaped(n)}" for n in table.notes), ""]


def _escaped(text: str) -> str:
    """Libraries' messages stay text."""
    return "".join(f"\\{c}" if c in "\\|`*<[" else c for c in " ".join(text.split()))
