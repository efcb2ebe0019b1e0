"""Shows tables on a terminal."""

import textwrap

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from rs_bench.report.tables import Table
from rs_engine.cli import console

_LEAST_WIDTH, _HEADING_WIDTH = 140, 9


def show(table: Table) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False)
    for i, heading in enumerate(table.headings):
        lines = textwrap.fill(console.one_line(heading), _HEADING_WIDTH, break_long_words=False)
        grid.add_column(Text(lines), justify="right" if i else "left")
    for row in table.rows:
        grid.add_row(*(Text(console.one_line(row.get(name, ""))) for name in table.headings))
    if table.title:
        console.say(table.title)
    if table.rows:
        Console(width=max(Console().width, _LEAST_WIDTH)).print(grid)
    for note in table.notes:
        console.say(note)
