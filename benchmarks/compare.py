"""Sets saved speed runs side by side, and finds what has got worse since the first."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rs_bench.contenders import OURS
from rs_bench.report.output import FORMAT_VERSION
from rs_bench.report.tables import Table, decibels, figure, p99
from rs_bench.speed.results import Row
from rs_engine.errors import InputError, reported_as

_MOST_LOST_DECIBELS, _GOOD_ENOUGH = 1.0, 60.0  # beyond which only rounding differs


@dataclass(frozen=True)
class Saved:
    """One file from rs-bench speed."""

    name: str
    description: str
    rows: dict[str, dict[str, Row]]  # by model and size, then by label
    frames: dict[str, str | None]  # by model and size: what was upscaled, if the file says
    setup: dict[str, str]  # the hardware and the versions

    @classmethod
    def read(cls, path: Path) -> "Saved":
        with reported_as(InputError, f"{path} is not from rs-bench speed --json"):
            content = json.loads(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} comes from a later release: upgrade rs-engine")
            if content["command"] != "speed":
                raise ValueError(f"it is from rs-bench {content['command']}")
            results, machine = content["results"], content["machine"]
            rows = {
                _title(result): _with_the_best([Row(**row) for row in result["rows"]])
                for result in results
            }
            frames = {_title(result): result.get("frame") for result in results}
            setup = {name: str(results[0][name]) for name in ("device", "power_mode")}
            setup |= {name: str(machine[name]) for name in ("processor", "cores", "platform")}
            version = machine["versions"].get(OURS, "")
            facts = (results[0]["device"], results[0]["power_mode"], f"{OURS} {version}".strip())
            return cls(
                str(path),
                ", ".join(filter(None, (*facts, machine["date"]))),
                rows,
                frames,
                setup | machine["versions"],
            )

    def is_like(self, other: "Saved", title: str) -> bool:
        """Whether both upscaled the same pixels there. Drift, and even speed, depend on them."""
        frames = {self.frames.get(title), other.frames.get(title)}
        return len(frames - {None}) < 2

    def differences_from(self, first: "Saved") -> Iterator[str]:
        for name in dict.fromkeys([*first.setup, *self.setup]):
            before, after = (run.setup.get(name, "none") for run in (first, self))
            if before != after:
                yield f"{name} is {after}, not {before}"
        for title in self.frames:
            if not self.is_like(first, title):
                ours, theirs = self.frames[title], first.frames[title]
                yield f"{title} is of {ours}, not {theirs}, so it is not compared"


def side_by_side(runs: Sequence[Saved]) -> Iterator[Table]:
    letters = [chr(ord("A") + i) for i in range(len(runs))]
    legend = [f"{x}: {run.name}: {run.description}" for x, run in zip(letters, runs, strict=True)]
    legend += [
        f"In {letter}, {difference}."
        for letter, run in zip(letters[1:], runs[1:], strict=True)
        for difference in run.differences_from(runs[0])
    ]
    yield Table("", [], [*legend, "Our rates are host to host, and a rival's is of its network."])
    for title in dict.fromkeys(title for run in runs for title in run.rows):
        groups = [run.rows.get(title, {}) for run in runs]
        labels = dict.fromkeys(label for group in groups for label in group)
        like = [x for x, run in zip(letters, runs, strict=True) if run.is_like(runs[0], title)]
        by_letter = dict(zip(letters, groups, strict=True))
        yield Table(title, [_line(label, by_letter, like) for label in labels])


def regressions(runs: Sequence[Saved], percent: float) -> Iterator[str]:
    """Our rows in the first run that a later one has lost, slowed or made less exact."""
    first, *later = runs
    ours = [(t, label, row) for t, rows in first.rows.items() for label, row in rows.items()]
    for run in later:
        for title, label, before in ours:
            if not before.is_ours or label != before.label or not run.is_like(first, title):
                continue
            after, where = run.rows.get(title, {}).get(label), f"{run.name}: {title}, {label}"
            if after is None:
                yield f"{where} is missing"
                continue
            loss = 100 - 100 * min(after.rate / before.rate, _rate(after) / _rate(before))
            if loss > percent:
                yield f"{where} is {loss:.1f}% slower"
            if (
                after.psnr_from_fp32
                < min(before.psnr_from_fp32, _GOOD_ENOUGH) - _MOST_LOST_DECIBELS
            ):
                yield f"{where} has fallen to {after.psnr_from_fp32:.1f} dB from FP32"


def _title(result: dict[str, object]) -> str:
    return f"{result['model']}, {result['width']} x {result['height']}"


def _with_the_best(rows: list[Row]) -> dict[str, Row]:
    """Machines differ in which backend is best, so each gets a row for whichever is."""
    best = {
        f"{OURS} at its best{' in int8' * (row.precision == 'int8')}": row
        for row in sorted(rows, key=_rate)
        if row.is_ours
    }
    return dict(sorted(best.items())) | {row.label: row for row in rows}


def _rate(row: Row) -> float:
    return row.host_to_host or row.rate


def _line(label: str, groups: dict[str, dict[str, Row]], like: list[str]) -> dict[str, str]:
    rows = {letter: group.get(label) for letter, group in groups.items()}
    line, first = {"": label}, rows["A"]
    for letter, row in rows.items():
        line[f"{letter} MP/s"] = figure(_rate(row)) if row else ""
        if letter != "A" and letter in like:
            line[f"{letter} / A"] = f"{_rate(row) / _rate(first):.2f}" if row and first else ""
    for letter, row in rows.items():
        line[f"{letter} p99 ms"] = p99(row) if row else ""
    for letter, row in rows.items():
        line[f"{letter} J/MP"] = figure(row.joules_per_megapixel) if row else ""
    for letter, row in rows.items():
        line[f"{letter} dB"] = decibels(row.psnr_from_fp32) if row else ""
    return line
