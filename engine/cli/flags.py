"""The options that several commands take."""

from typing import Annotated

from typer import BadParameter, Exit, Option

from rs_engine import __version__
from rs_engine.cli import console
from rs_engine.config import Backend, Devices, Precision
from rs_engine.selection.registry import BACKENDS


def _say_version(asked: bool) -> None:
    if asked:
        console.say(f"rs-engine {__version__}")
        raise Exit


VersionFlag = Annotated[
    bool, Option("--version", callback=_say_version, is_eager=True, help="Show it, and exit.")
]


def _known_backend(name: str) -> str:
    choices = ["auto", *BACKENDS]
    if name not in choices:
        raise BadParameter(f"{name!r} is not one of {', '.join(choices)}.")
    return name


BackendFlag = Annotated[
    Backend,
    Option(
        metavar=f"[auto|{'|'.join(BACKENDS)}]",
        callback=_known_backend,
        help="auto takes the fastest that works here.",
    ),
]
PrecisionFlag = Annotated[Precision, Option(help="auto takes the backend's fastest.")]
DeviceFlag = Annotated[
    str | None, Option(metavar="N,N,...|all", help="The GPUs to share the work among.")
]
OutputScaleFlag = Annotated[int | None, Option(help="Reduce the result to this scale, such as 2.")]


def devices(text: str | None) -> Devices:
    return "all" if text == "all" else console.numbers("--device", text, int)
