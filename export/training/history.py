"""What a run has logged: a table of losses and scores, and its curves."""

import csv
from pathlib import Path
from typing import TypeAlias

from matplotlib.figure import Figure

from rs_engine.errors import InputError, reported_as
from rs_engine.system.atomic import atomic_path

History: TypeAlias = list[dict[str, float]]
"""Each row has "step", and whichever losses and scores were taken at it."""

HISTORY_FILE = "history.csv"


def columns_of(history: History) -> list[str]:
    return list({name: None for row in history for name in row})


def write_history(history: History, folder: Path) -> None:
    with atomic_path(folder / HISTORY_FILE) as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns_of(history))
        writer.writeheader()
        writer.writerows(history)


def read_history(folder: Path) -> History:
    with reported_as(InputError, f"{folder} is not a folder from rs-train"):
        rows = csv.DictReader((folder / HISTORY_FILE).read_text().splitlines())
        return [{name: float(text) for name, text in row.items() if text} for row in rows]


def plot(panels: list[tuple[str, History, str]], path: Path) -> None:
    """Draws curves. Each panel is a title, a history and the column to draw from it."""
    across = min(3, len(panels))
    down = -(-len(panels) // across)
    figure = Figure((4.2 * across, 2.8 * down), layout="constrained")
    for i, (title, history, column) in enumerate(panels):
        rows = [row for row in history if column in row]
        axes = figure.add_subplot(down, across, i + 1, xlabel="step")
        axes.set_title(title, parse_math=False)
        marker = "." if len(rows) < 30 else ""
        axes.plot([row["step"] for row in rows], [row[column] for row in rows], marker=marker, lw=1)
        axes.grid(alpha=0.3)
    with atomic_path(path) as draft:
        figure.savefig(draft, format=path.suffix[1:], dpi=90, metadata={})
