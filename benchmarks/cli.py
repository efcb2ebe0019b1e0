"""rs-bench"""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, get_args

from typer import Option

from rs_bench.contenders import ON_A_CPU, ON_A_GPU, Name
from rs_engine import console
from rs_engine.errors import BackendError, InputError
from rs_engine.io.atomic import atomic_path
from rs_engine.options import DEFAULT_MODEL

app = console.new_app()
_LONGEST_SIDE = 8192


@app.callback()
def benchmarks() -> None:
    """Measure rs-engine on this machine."""


@app.command()
def speed(
    model: Annotated[
        list[str] | None, Option(help="A name from rs-export --list, or an ONNX file. Repeatable.")
    ] = None,
    size: Annotated[
        str | None, Option(help="WIDTHxHEIGHT. By default 1024x1024 on a GPU, 256x256 on a CPU.")
    ] = None,
    only: Annotated[str | None, Option(help=f"Some of: {','.join(get_args(Name))}.")] = None,
    cpu: Annotated[bool, Option("--cpu", help="Use the CPU even if there is a GPU.")] = False,
    seconds: Annotated[float, Option(min=0, max=3600, help="Steady state for each row.")] = 3.0,
    json: Annotated[Path | None, Option(help="Also save the figures here.")] = None,
) -> None:
    """Time our backends beside PyTorch eager, torch.compile and plain ONNX Runtime."""
    from rs_bench import report
    from rs_bench.speed import compare, find_gpu

    gpu = None if cpu else find_gpu()
    names = _contenders(only) if only else ON_A_GPU if gpu else ON_A_CPU
    frame_size = _size(size) if size else (1024, 1024) if gpu else (256, 256)
    with ExitStack() as stack:
        draft = json and stack.enter_context(atomic_path(json))
        comparisons = []
        for name in model or [DEFAULT_MODEL]:
            with console.progress_bar(f"Timing {name}") as progress:
                comparisons.append(compare(name, frame_size, gpu, names, seconds, progress))
            report.show(comparisons[-1])
        if not any(comparison.rows for comparison in comparisons):
            raise BackendError("nothing could be timed, for the reasons above")
        if draft:
            report.save(comparisons, draft)


def _contenders(text: str) -> tuple[Name, ...]:
    known: dict[str, Name] = {name: name for name in get_args(Name)}
    try:
        return tuple(known[name.strip()] for name in text.split(","))
    except KeyError as error:
        raise InputError(f"{error} is not one of {', '.join(known)}") from None


def _size(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([1-9]\d{0,5})(?:x([1-9]\d{0,5}))?", text)
    if not found or max(map(int, found.groups("1"))) > _LONGEST_SIDE:
        raise InputError(f"a size is like 1920x1080, up to {_LONGEST_SIDE} a side, not {text!r}")
    return int(found[1]), int(found[2] or found[1])


def main() -> None:
    console.run(app, extra="bench")
