"""What every command shares: one-line errors, warnings and a progress bar."""

import gc
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn, TypeVar

import typer

from rs_engine.errors import EngineError, InputError
from rs_engine.system.redaction import without_secrets

Number = TypeVar("Number", int, float)


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def run(app: typer.Typer, extra: str | None = None) -> None:
    """Runs a command. `extra` is the one that installs the packages it imports late."""
    handler = logging.StreamHandler(_Stderr())
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    for package in ("rs_engine", "rs_calib", "rs_export", "rs_bench"):
        logging.getLogger(package).addHandler(handler)
    try:
        with importing():
            command = typer.main.get_command(app)
        sys.exit(command(standalone_mode=False))
    except typer.TyperException as error:
        _fail(f"{error.format_message()} See --help.", 2)
    except (EngineError, OSError) as error:
        _fail(str(error))
    except MemoryError:
        _fail("out of memory: use a smaller --tile, or a smaller input")
    except ModuleNotFoundError as error:
        _fail(f"{error.name} is not installed: install rs-engine{f'[{extra}]' if extra else ''}")


@contextmanager
def importing() -> Iterator[None]:
    """Spares the garbage collector what is made meanwhile, which is a third of start-up's time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def numbers(option: str, text: str | None, kind: type[Number]) -> tuple[Number, ...] | None:
    try:
        return None if text is None else tuple(map(kind, text.split(",")))
    except ValueError:
        wanted = "whole numbers" if kind is int else "numbers"
        raise InputError(f"{option} takes {wanted} with commas between, not {text!r}") from None


def say(message: str) -> None:
    typer.echo(one_line(message))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the fraction done. The bar shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(escape(one_line(label)), total=1)
        yield lambda fraction: bar.update(task, completed=fraction)


@contextmanager
def activity(label: str) -> Iterator[None]:
    """A spinner on a terminal, for work whose length is unknown."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(one_line(label))):
        yield


class _Stderr:
    """Whatever stderr is at the moment: a progress bar stands in for it while it shows."""

    def write(self, text: str) -> None:
        typer.echo(one_line(text.rstrip()), err=True)


def one_line(text: str) -> str:
    """File names may hold line breaks and terminal codes, and addresses may hold passwords."""
    text = without_secrets(text)
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _fail(message: str, code: int = 1) -> NoReturn:
    typer.echo(f"error: {one_line(message)}", err=True)
    sys.exit(code)
