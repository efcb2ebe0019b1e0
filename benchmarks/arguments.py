"""The options that rs-bench's commands share, and how their text is read."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Option

from rs_bench.contenders import RIVALS
from rs_engine.errors import InputError
from rs_engine.selection.registry import BACKENDS

NAMES = [*BACKENDS, *RIVALS]
_LONGEST_SIDE = 8192

Choice = TypeVar("Choice", bound=str)
Models = Annotated[
    list[str] | None,
    Option(metavar="NAME|FILE", help="A trained model, a checkpoint or an ONNX file. Repeatable."),
]
Sizes = Annotated[str | None, Option(metavar="WxH,...", help="The frames' sizes.")]
Only = Annotated[str | None, Option(metavar="NAME,...", help=f"Some of: {', '.join(NAMES)}.")]
Tiles = Annotated[Path | None, Option(help="Imagery to calibrate the INT8 rows on.")]
Int8 = Annotated[Path | None, Option("--int8", help="The model's INT8 form, from rs-build.")]
Imagery = Annotated[Path | None, Option(help="Pictures to make frames of, not generated ones.")]
Json = Annotated[Path | None, Option(help="Also save the figures here.")]
Html = Annotated[Path | None, Option(help="Also save a report, as one page.")]


def choices(option: str, text: str | None, allowed: Collection[Choice]) -> list[Choice]:
    names, by_name = (
        [name.strip() for name in text.split(",")] if text else [],
        {a: a for a in allowed},
    )
    if not set(names) <= set(allowed):
        raise InputError(f"{option} takes some of {', '.join(allowed)}, not {text!r}")
    return [by_name[name] for name in dict.fromkeys(names)]  # type: ignore[index]


def sizes(text: str) -> list[tuple[int, int]]:
    """Width and height."""
    found = []
    for part in text.split(","):
        size = re.fullmatch(r"([1-9]\d{0,5})(?:x([1-9]\d{0,5}))?", part.strip())
        if not size or max(map(int, size.groups("1"))) > _LONGEST_SIDE:
            raise InputError(
                f"a size is like 1920x1080, up to {_LONGEST_SIDE} a side, not {part!r}"
            )
        found.append((int(size[1]), int(size[2] or size[1])))
    return list(dict.fromkeys(found))
