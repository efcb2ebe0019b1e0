"""Shows each result as it comes, and saves them."""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, fields
from importlib.resources import files
from pathlib import Path
from typing import Any

from rs_bench.machine import Machine
from rs_bench.report import terms
from rs_bench.report.tables import Table
from rs_bench.report.terminal import show
from rs_bench.speed.results import GENERATED, Comparison
from rs_engine.errors import OutputError
from rs_engine.system.atomic import atomic_path

FORMAT_VERSION = 1


class Report:
    """One command's results so far."""

    def __init__(self, command: str, json_path: Path | None) -> None:
        self._command, self._json_path = command, json_path
        self._answer: list[Table] = []
        self.entries: list[tuple[Any, Sequence[Table]]] = []

    def add(self, result: Any, *tables: Table) -> None:
        """Shows and keeps one result: a dataclass, and the tables that were made from it."""
        self.entries.append((result, tables))
        for table in tables:
            show(table)

    def lead_with(self, answer: Table) -> None:
        """The page starts with it. On a terminal it comes last, where the eye is."""
        self._answer = [answer]
        show(answer)

    def save_unfinished(self, results: Sequence[Any]) -> None:
        """Writes the JSON now, so that a run that is killed keeps what it had measured."""
        if self._json_path:
            with atomic_path(self._json_path) as draft:
                draft.write_text(self.as_json(results) + "\n")

    def as_json(self, unfinished: Sequence[Any] = ()) -> str:
        results = [
            {key.name: value[key.name] for key in fields(result) if key.repr}
            for result in unfinished or [result for result, _ in self.entries]
            if (value := asdict(result))
        ]
        header = {"format_version": FORMAT_VERSION, "command": self._command}
        return json.dumps(
            header | {"machine": asdict(Machine.here()), "results": results}, indent=2
        )

    def as_html(self) -> str:
        import jinja2

        from rs_bench.report.figures import charts, pictures, png

        sections, pictured = [], set()
        for result, tables in self.entries:
            is_speed = isinstance(result, Comparison)
            # A generated frame is noise to the eye, and shows nothing.
            is_shown = is_speed and result.model not in pictured and result.frame != GENERATED
            pictured |= {result.model} if is_speed else set()
            figures = charts(result) if is_speed else [], pictures(result) if is_shown else []
            sections.append((tables, *figures, getattr(result, "crops", [])))
        verdict = " ".join(getattr(result, "verdict", "") for result, _ in self.entries).strip()
        source = files(__package__).joinpath("page.html").read_text("utf-8")
        page = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        return str(
            page.render(
                command=self._command,
                machine=Machine.here(),
                verdict=verdict,
                answer=self._answer,
                sections=sections,
                terms=terms.QUALITY if verdict else terms.SPEED if self._answer else {},
                png=png,
                nonce=secrets.token_hex(16),
            )
        )


@contextmanager
def reporting(command: str, json_path: Path | None, html_path: Path | None) -> Iterator[Report]:
    """A report that is saved at the end. A file that cannot be written fails before the work."""
    for path, suffixes in ((json_path, [".json"]), (html_path, [".html", ".htm"])):
        if path and path.suffix.lower() not in suffixes:
            raise OutputError(f"{path} must end in {suffixes[0]}")
    with ExitStack() as stack:
        report = Report(command, json_path)
        forms = ((json_path, report.as_json), (html_path, report.as_html))
        drafts = [(stack.enter_context(atomic_path(path)), text) for path, text in forms if path]
        yield report
        for draft, text in drafts:
            draft.write_text(text() + "\n", "utf-8", "backslashreplace")
