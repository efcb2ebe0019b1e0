"""rs-bench"""

import math
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, get_args

from typer import Argument, Option

from rs_bench import arguments
from rs_bench.arguments import Html, Imagery, Int8, Json, Models, Only, Sizes, Tiles
from rs_bench.contenders import default_names
from rs_engine.cli import console
from rs_engine.cli.flags import BackendFlag, PrecisionFlag, VersionFlag
from rs_engine.config import CLOUD_MODEL, DEFAULT_MODEL, Precision
from rs_engine.errors import BackendError, InputError
from rs_engine.selection import registry

app = console.new_app()

_DEFAULT_MODELS, _DEFAULT_MINUTES = [DEFAULT_MODEL, "tiny"], 4
_NOTHING = "nothing could be measured, for the reasons above"

Numbers = Annotated[str | None, Option(metavar="N,N,...", help="Values to sweep.")]
Precisions = Annotated[str | None, Option(metavar="P,...", help="Some of: fp32, fp16, bf16, int8.")]
Seconds = Annotated[float, Option(min=0, max=3600, help="Of steady state, for each figure.")]


@app.callback()
def benchmarks(version: VersionFlag = False) -> None:
    """Measure rs-engine on this machine."""


@app.command()
def speed(
    model: Models = None,
    size: Sizes = None,
    only: Only = None,
    precision: Precisions = None,
    tile: Numbers = None,
    batch: Numbers = None,
    slots: Numbers = None,
    device: Annotated[int | None, Option(help="The GPU's number.")] = None,
    cpu: Annotated[bool, Option("--cpu", help="Use the CPU even if there is a GPU.")] = False,
    seconds: Seconds = 2.0,
    cold: Annotated[bool, Option(help="Start each contender with empty caches.")] = True,
    minutes: Annotated[
        float | None, Option(min=0, help="Start no row after this: 4, unless a model is named.")
    ] = None,
    sustain: Annotated[
        float, Option(min=0, max=1440, metavar="MINUTES", help="Then keep the fastest row running.")
    ] = 0,
    data: Imagery = None,
    tiles: Tiles = None,
    int8: Int8 = None,
    json: Json = None,
    html: Html = None,
) -> None:
    """Time our backends beside PyTorch, ONNX Runtime and TensorRT, with drift and power."""
    names, began = arguments.choices("--only", only, arguments.NAMES), time.monotonic()
    forms = arguments.choices("--precision", precision, get_args(Precision)[1:])
    axes = {"--tile": tile, "--batch": batch, "--slots": slots}
    swept = [console.numbers(option, text, int) or () for option, text in axes.items()]
    if minutes is None:
        minutes = math.inf if model else _DEFAULT_MINUTES
    from rs_bench.machine import find_gpu
    from rs_bench.report import tables
    from rs_bench.report.output import reporting
    from rs_bench.speed.run import Run
    from rs_bench.speed.sweep import Sweep
    from rs_bench.subject import each_prepared

    gpu = None if cpu else find_gpu(device)
    sizes = arguments.sizes(size or ("1024,256" if gpu else "256"))
    sweep = Sweep(
        gpu, names or default_names(gpu is not None), sizes, forms, swept[0], swept[1], swept[2],
        data, seconds, cold, 60 * sustain, began + 60 * minutes,
    )  # fmt: skip
    with reporting("speed", json, html) as report, ExitStack() as stack:
        with console.activity("Preparing the models"):
            subjects = stack.enter_context(each_prepared(model or _DEFAULT_MODELS, tiles, int8))
            runs = [Run(subject, sweep) for subject in subjects]
        # Ours first, in case the time runs out.
        steps = [(run, one) for run in runs for one in run.ours]
        steps += [(run, one) for run in runs for one in run.rivals]
        with console.progress_bar("Timing") as progress:
            for done, (run, contender) in enumerate(steps):
                run.add(contender)
                if run.comparisons[0].rows:
                    report.save_unfinished([c for each in runs for c in each.comparisons])
                progress((done + 1) / len(steps))
        for run in runs:
            if not (gpu or cpu or names):
                run.comparisons[0].skipped |= dict.fromkeys(
                    registry.names(on_gpu=True), "no GPU was found"
                )
            if sustain:
                with console.progress_bar("Sustaining") as progress:
                    run.sustain(progress)
            for comparison in run.comparisons:
                report.add(comparison, *tables.of_speed(comparison))
        if not any(comparison.rows for run in runs for comparison in run.comparisons):
            raise BackendError(_NOTHING)
        report.lead_with(tables.of_picks([c for run in runs for c in run.comparisons]))


@app.command()
def compare(
    files: Annotated[list[Path], Argument(help="Two or more, from rs-bench speed --json.")],
    fail_over: Annotated[
        float | None,
        Option(min=0, metavar="PERCENT", help="Fail if one of our rows is this much slower."),
    ] = None,
) -> None:
    """Set machines or versions side by side, each against the first."""
    from rs_bench.compare import Saved, regressions, side_by_side
    from rs_bench.report.terminal import show

    if not 2 <= len(files) <= 26:
        raise InputError("give from 2 to 26 files")
    runs = [Saved.read(path) for path in files]
    for table in side_by_side(runs):
        show(table)
    found = [] if fail_over is None else list(regressions(runs, fail_over))
    for line in found:
        console.say(line)
    if found:
        raise BackendError(f"{len(found)} of our figures regressed, as listed above")


@app.command()
def interfaces(
    model: Models = None,
    size: Sizes = None,
    precision: PrecisionFlag = "auto",
    tools: Annotated[bool, Option("--tools", help="Also time rs-export and rs-build.")] = False,
    seconds: Seconds = 2.0,
    data: Imagery = None,
    tiles: Tiles = None,
    int8: Int8 = None,
    json: Json = None,
    html: Html = None,
) -> None:
    """Time a model through Engine, rs-infer and rs-stream, as users call them."""
    from rs_bench.interfaces import Tour
    from rs_bench.machine import find_gpu
    from rs_bench.report import tables
    from rs_bench.report.output import reporting
    from rs_bench.subject import each_prepared

    sizes = arguments.sizes(size or ("256,333x517,1920x1080,5472x3648" if find_gpu() else "256"))
    to_calibrate_on = tiles if precision == "int8" else None
    with (
        reporting("interfaces", json, html) as report,
        each_prepared(model or [DEFAULT_MODEL], to_calibrate_on, int8) as subjects,
    ):
        for subject in subjects:
            with tempfile.TemporaryDirectory() as folder, console.activity(subject.name):
                tour = Tour(subject, precision, data, Path(folder), seconds)
                for width, height in sizes:
                    tour.at_size(width, height)
                tour.chips()
                if tools:
                    tour.tools(tiles)
            report.add(tour.timings, tables.of_interfaces(tour.timings))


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
    html: Html = None,
) -> None:
    """Compare each backend and precision with FP32, and with the truth."""
    from rs_bench.drift import measure
    from rs_bench.machine import find_gpu
    from rs_bench.report import tables
    from rs_bench.report.output import reporting
    from rs_bench.subject import each_prepared

    names = arguments.choices("--only", only, arguments.NAMES)
    names = names or ["cpu", *default_names(find_gpu() is not None)]
    with (
        reporting("drift", json, html) as report,
        each_prepared(model or [DEFAULT_MODEL], tiles, int8) as subjects,
    ):
        for subject in subjects:
            with console.progress_bar(subject.name) as progress:
                table = measure(subject, data, names, progress)
            report.add(table, tables.of_drift(table))
        if not any(table.rows for table, _ in report.entries):
            raise BackendError(_NOTHING)


@app.command()
def quality(
    data: Annotated[
        str, Option(help="A file or folder that rs-infer takes. For clouds: images/ and masks/.")
    ],
    model: Models = None,
    inputs: Annotated[
        Path | None, Option(help="The small pictures, if they are not to be made by bicubic.")
    ] = None,
    luma: Annotated[bool, Option("--luma", help="PSNR on luma, as Set5's is published.")] = False,
    features: Annotated[
        str | None, Option(help="Add the distance in this network's features, as in rs-train.")
    ] = None,
    every_picture: Annotated[
        bool, Option("--every-picture", help="Take SSIM, FSIM, UIQ and LBP on all samples: slow.")
    ] = False,
    clear: Annotated[Path | None, Option(help="For clouds: pictures that have none.")] = None,
    backend: BackendFlag = "auto",
    precision: PrecisionFlag = "auto",
    tiles: Tiles = None,
    json: Json = None,
    html: Html = None,
) -> None:
    """Find out whether a model helps on your imagery: beside bicubic and Lanczos, or Otsu."""
    from rs_bench.quality.clouds import CloudJudge
    from rs_bench.quality.upscalers import UpscalerJudge
    from rs_bench.report.output import reporting
    from rs_bench.report.quality_tables import of_quality
    from rs_bench.subject import prepared

    judge: CloudJudge | UpscalerJudge | None = None
    with reporting("quality", json, html) as report:
        for name in model or [CLOUD_MODEL if Path(data, "masks").is_dir() else DEFAULT_MODEL]:
            with (
                console.progress_bar(name) as progress,
                prepared(name, tiles, None, may_be_int8=True) as subject,
                subject.engine(backend, precision) as engine,
            ):
                if engine.info.task == "clouds":
                    judge = judge or CloudJudge(Path(data), clear)
                judge = judge or UpscalerJudge(
                    data, inputs, engine.info.scale, luma, features, every_picture=every_picture
                )
                judge.add(name, engine, progress)
        assert judge
        report.add(judge.scores, *of_quality(judge.scores))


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


def main() -> None:
    console.run(app, extra="bench,export")


if __name__ == "__main__":
    main()
