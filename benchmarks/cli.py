"""rs-bench"""

import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Argument, Option

from rs_bench.contenders import PRECISIONS, RIVALS, default_names
from rs_engine import console
from rs_engine.errors import BackendError, InputError
from rs_engine.io.atomic import atomic_path
from rs_engine.options import CLOUD_MODEL, DEFAULT_MODEL, Backend, Precision

if TYPE_CHECKING:
    from rs_bench.drift import DriftTable
    from rs_bench.speed import Comparison
    from rs_bench.subject import Subject
    from rs_engine.pipeline import Progress

app = console.new_app()
_LONGEST_SIDE = 8192
_NAMES = [*PRECISIONS, *RIVALS]

Result = TypeVar("Result", "Comparison", "DriftTable")
Models = Annotated[
    list[str] | None,
    Option(help="A trained model's name, a checkpoint or an ONNX file. Repeatable."),
]
Only = Annotated[str | None, Option(help=f"Some of: {','.join(_NAMES)}.")]
Tiles = Annotated[Path | None, Option(help="Imagery to calibrate the INT8 rows on.")]
Int8 = Annotated[Path | None, Option("--int8", help="The model's INT8 form, from rs-build.")]
Json = Annotated[Path | None, Option(help="Also save the figures here.")]


@app.callback()
def benchmarks() -> None:
    """Measure rs-engine on this machine."""


@app.command()
def speed(
    model: Models = None,
    size: Annotated[
        str | None, Option(help="WIDTHxHEIGHT. By default 1024x1024 on a GPU, 256x256 on a CPU.")
    ] = None,
    only: Only = None,
    cpu: Annotated[bool, Option("--cpu", help="Use the CPU even if there is a GPU.")] = False,
    seconds: Annotated[float, Option(min=0, max=3600, help="Steady state for each row.")] = 3.0,
    tiles: Tiles = None,
    int8: Int8 = None,
    json: Json = None,
) -> None:
    """Time our backends beside PyTorch eager, torch.compile and plain ONNX Runtime."""
    from rs_bench.report import show_speed
    from rs_bench.speed import compare, find_gpu

    gpu = None if cpu else find_gpu()
    names = _names(only) if only else default_names(gpu is not None)
    frame = _size(size) if size else (1024, 1024) if gpu else (256, 256)

    def measure(subject: "Subject", progress: "Progress") -> "Comparison":
        return compare(subject, frame, gpu, names, seconds, progress)

    _run(measure, show_speed, model, tiles, int8, json)


@app.command()
def drift(
    model: Models = None,
    data: Annotated[
        Path | None, Option(help="A folder of sharp 8-bit pictures: the truth.")
    ] = None,
    only: Only = None,
    tiles: Tiles = None,
    int8: Int8 = None,
    json: Json = None,
) -> None:
    """Compare each backend and precision with FP32, and with the truth."""
    from rs_bench.drift import measure
    from rs_bench.report import show_drift
    from rs_bench.speed import find_gpu

    names = _names(only) if only else ["cpu", *default_names(find_gpu() is not None)]
    _run(
        lambda subject, told: measure(subject, data, names, told),
        show_drift,
        model,
        tiles,
        int8,
        json,
    )


@app.command()
def quality(
    data: Annotated[
        Path, Option(help="Sharp pictures or, for clouds, a folder with images/ and masks/.")
    ],
    model: Models = None,
    inputs: Annotated[
        Path | None, Option(help="The small pictures, if they are not to be made by bicubic.")
    ] = None,
    luma: Annotated[bool, Option("--luma", help="PSNR on luma, as Set5's is published.")] = False,
    features: Annotated[
        str | None, Option(help="Add the distance in this network's features, as in rs-train.")
    ] = None,
    clear: Annotated[Path | None, Option(help="For clouds: pictures that have none.")] = None,
    backend: Annotated[Backend, Option(help="As in rs-infer.")] = "auto",
    precision: Annotated[Precision, Option(help="As in rs-infer.")] = "auto",
    tiles: Tiles = None,
    json: Json = None,
) -> None:
    """Score models against the truth: upscalers beside bicubic, cloud models beside Otsu."""
    from rs_bench.cloud_quality import CloudJudge
    from rs_bench.quality import UpscalerJudge
    from rs_bench.report import save, show_scores
    from rs_bench.subject import prepared

    judge: CloudJudge | UpscalerJudge | None = None
    with ExitStack() as stack:
        draft = json and stack.enter_context(atomic_path(json))
        for name in model or [CLOUD_MODEL if (data / "masks").is_dir() else DEFAULT_MODEL]:
            with (
                console.progress_bar(name) as progress,
                prepared(name, tiles, None) as subject,
                subject.engine(backend, precision) as engine,
            ):
                if engine.info.task == "clouds":
                    judge = judge or CloudJudge(data, clear)
                judge = judge or UpscalerJudge(data, inputs, engine.info.scale, luma, features)
                judge.add(name, engine, progress)
        assert judge
        show_scores(judge.scores)
        if draft:
            save([judge.scores], draft)


@app.command()
def curves(
    runs: Annotated[list[Path], Argument(help="Folders from rs-train.")],
    output: Annotated[Path, Option("--output", "-o", help="A .png or .svg file.")],
    column: Annotated[str, Option(help="A column of their history.csv.")] = "critic",
) -> None:
    """Plot one loss or score of several training runs side by side."""
    from rs_export.training.history import columns_of, plot, read_history

    if output.suffix not in (".png", ".svg"):
        raise InputError(f"{output} must end in .png or .svg")
    histories = {run: read_history(run) for run in runs}
    for run, history in histories.items():
        if column not in (columns := columns_of(history)):
            raise InputError(f"{run} has no {column!r}, only {', '.join(columns)}")
    plot([(f"{run.name}: {column}", rows, column) for run, rows in histories.items()], output)
    console.say(f"wrote {output}")


def _run(
    measure: Callable[["Subject", "Progress"], Result],
    show: Callable[[Result], None],
    models: list[str] | None,
    tiles: Path | None,
    int8: Path | None,
    json: Path | None,
) -> None:
    from rs_bench.report import save
    from rs_bench.subject import prepared

    if int8 and len(models or []) > 1:
        raise InputError("--int8 goes with one --model")
    with ExitStack() as stack:
        draft, results = json and stack.enter_context(atomic_path(json)), []
        for name in models or [DEFAULT_MODEL]:
            with console.progress_bar(name) as progress, prepared(name, tiles, int8) as subject:
                results.append(measure(subject, progress))
            show(results[-1])
        if not any(result.rows for result in results):
            raise BackendError("nothing could be measured, for the reasons above")
        if draft:
            save(results, draft)


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not set(names) <= set(_NAMES):
        raise InputError(f"--only takes some of {', '.join(_NAMES)}, not {text!r}")
    return names


def _size(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([1-9]\d{0,5})(?:x([1-9]\d{0,5}))?", text)
    if not found or max(map(int, found.groups("1"))) > _LONGEST_SIDE:
        raise InputError(f"a size is like 1920x1080, up to {_LONGEST_SIDE} a side, not {text!r}")
    return int(found[1]), int(found[2] or found[1])


def main() -> None:
    console.run(app, extra="bench")
