"""rs-build"""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from rs_engine.cli import console, flags
from rs_engine.config import DEFAULT_MIN_PSNR, DEFAULT_TILE_COUNT
from rs_engine.errors import InputError, OutputError
from rs_engine.system.atomic import atomic_path

if TYPE_CHECKING:
    from rs_calib.build import Build
    from rs_engine.models.model import Model

app = console.new_app()


@app.command()
def build_command(
    model: Annotated[str, Argument(metavar="MODEL", help="A ready model or an ONNX file.")],
    precision: Annotated[Literal["fp16", "int8"], Option(help="What to build.")] = "fp16",
    tiles: Annotated[
        list[Path] | None,
        Option(help="A folder of images, or a raster, to calibrate and check on. Repeatable."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default ./NAME.PRECISION.onnx.")
    ] = None,
    backend: flags.BackendFlag = "auto",
    plan: Annotated[Path | None, Option(help="Also write the TensorRT plan here.")] = None,
    target: Annotated[
        str | None, Option(help="A GPU that is not here, such as sm89: for tensorrt or fused.")
    ] = None,
    tile: Annotated[int | None, Option(help="The tile that the engine will be given.")] = None,
    device: Annotated[int | None, Option(help="The GPU's number.")] = None,
    min_psnr: Annotated[
        float, Option(min=0, max=90, help="The least mean PSNR from FP32, in dB.")
    ] = DEFAULT_MIN_PSNR,
    count: Annotated[
        int, Option(min=16, max=4096, help="How many tiles to take.")
    ] = DEFAULT_TILE_COUNT,
    seed: Annotated[int, Option(min=0, help="For the choice of tiles.")] = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files.")] = False,
    version: flags.VersionFlag = False,
) -> None:
    """Make an FP16 or INT8 model and its plan, and prove that it draws the same picture."""
    from rs_calib.build import build
    from rs_calib.serving import Settings
    from rs_calib.tiles import choose_from_each
    from rs_engine.backends.tensorrt.builder import Target
    from rs_engine.models.files import READY_MODELS
    from rs_engine.selection.loading import load_model

    if plan or (target and backend != "fused"):
        if backend not in ("auto", "tensorrt"):
            raise InputError("--plan is for the tensorrt backend, and --target for that or fused")
        backend = "tensorrt"
    settings = Settings(precision, backend, tile, device, _capability(target), min_psnr)
    if settings.target and backend == "tensorrt":
        Target(settings.target).check()
    source = load_model(model)
    if source.precision == "int8" and precision == "fp16":
        raise InputError(f"{model} is an INT8 model: give the one that it was built from")
    calibrated = source if source.precision == "int8" else None
    if precision == "int8" and model in READY_MODELS and not tiles:
        calibrated = load_model(model, "int8")
    # A model that is already in this precision needs only its plan.
    if output is None and source.precision != precision:
        output = Path(f"{Path(model).stem}.{precision}.onnx")
    if output and output.exists() and Path(model).exists() and output.samefile(model):
        raise OutputError(f"{output} is the input: choose another output")
    if not overwrite:
        _refuse_to_replace(output, plan)

    with ExitStack() as files:
        model_draft, plan_draft = (
            p and files.enter_context(atomic_path(p)) for p in (output, plan)
        )
        with console.activity("Choosing tiles"):
            chosen = choose_from_each(tiles, source.info, count, seed) if tiles else None
        if chosen is None:
            console.say("no --tiles: checking on seeded generated tiles")
        elif precision == "int8" and not calibrated:
            sources = ", ".join(map(str, tiles or []))
            console.say(f"calibrating on {len(chosen.calibration)} tiles from {sources}")
        result = build(source, settings, chosen, calibrated, console.progress_bar)
        if settings.target and backend == "fused":
            _compile_ahead(result.model, settings.target)
        if model_draft:
            model_draft.write_bytes(result.model.to_bytes())
        if plan_draft and result.plan:
            plan_draft.write_bytes(result.plan)
    _report(result, target, "its exact INT8" if source.precision == "int8" else "FP32")
    for path in filter(None, (output, plan)):
        console.say(f"wrote {path}")


def _compile_ahead(model: "Model", capability: int) -> None:
    from rs_engine.backends.fused.plan import compile_ahead
    from rs_engine.system.cache import cache_folder

    with console.activity("Compiling the kernels"):
        count = compile_ahead(model, capability)
    console.say(f"{count} kernels for sm{capability} are in {cache_folder()}")


def _capability(target: str | None) -> int | None:
    if target is None:
        return None
    if not (found := re.fullmatch(r"sm_?(\d{2,3})", target.lower())):
        raise InputError(f"a target is like sm89, not {target!r}")
    return int(found[1])


def _refuse_to_replace(output: Path | None, plan: Path | None) -> None:
    if output and output.exists():
        raise OutputError(f"{output} exists: pass --overwrite to replace it")
    if plan and plan.exists() and plan.read_bytes()[1:4] != b"trt":
        raise OutputError(f"{plan} exists and is not a plan: pass --overwrite to replace it")


def _report(result: "Build", target: str | None, reference: str) -> None:
    drift, nodes = result.verdict.drift, result.model.proto.graph.node
    shapes = ", ".join(f"{s.batch} x {s.height} x {s.width}" for s in result.verdict.shapes)
    console.say(f"checked {len(drift.psnrs)} tiles on {result.checked_on}, at {shapes}")
    console.say(f"from {reference}: {drift}")
    if result.model.precision == "int8":
        dequantised = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
        marks = [node.input[1] in dequantised for node in nodes if node.op_type == "Conv"]
        running = (
            "" if result.int8_layers is None else f"; the backend runs {result.int8_layers} in INT8"
        )
        console.say(f"{sum(marks)} of {len(marks)} convolutions are quantised{running}")
        if result.int8_writers is not None:
            console.say(f"{result.int8_writers} of those both read and write INT8")
    if result.kept_in_fp16:
        console.say(f"kept in FP16 to meet --min-psnr: {', '.join(result.kept_in_fp16)}")
    if target:
        console.say(
            f"the {target} plan has not been run yet: the engine checks it on its first load"
        )


def main() -> None:
    console.run(app)
