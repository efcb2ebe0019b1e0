"""rs-export"""

import hashlib
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rs_engine.cli import console, flags
from rs_engine.errors import InputError, ModelError, OutputError
from rs_engine.graph.info import ModelInfo
from rs_export import catalogue

app = console.new_app()


@app.command()
def export_command(
    model: Annotated[str | None, Option(help="A model from --list.")] = None,
    weights: Annotated[
        Path | None, Option(help="A checkpoint, ours or any that spandrel knows, or an ONNX file.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The ONNX file, or the folder for --all.")
    ] = None,
    residual_scale: Annotated[
        float | None, Option(help="For an RRDB checkpoint that does not state its own.")
    ] = None,
    value_range: Annotated[
        str | None, Option("--range", metavar="BLACK,WHITE", help="What an ONNX model takes.")
    ] = None,
    bands: Annotated[
        str | None, Option(metavar="NAME,...", help="Its bands in order, as in blue,green,red,nir.")
    ] = None,
    mean: Annotated[str | None, Option(metavar="N,...", help="To subtract from each band.")] = None,
    std: Annotated[
        str | None, Option(metavar="N,...", help="To divide each by after that.")
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="NAME,...", help="A cloud model's, as in clear,cloud,shadow.")
    ] = None,
    reflectance: Annotated[
        bool | None,
        Option(help="Whether it takes reflectance: by default, if it has more than RGB."),
    ] = None,
    overlap: Annotated[
        float | None, Option(help="The share by which a cloud model's fixed windows overlap: 0.2.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Export every trained model.")] = False,
    listing: Annotated[bool, Option("--list", help="List the models.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing file.")] = False,
    version: flags.VersionFlag = False,
) -> None:
    """Export a generator to ONNX, checked against PyTorch and with its halo measured."""
    if listing:
        for entry in catalogue.CATALOGUE.values():
            console.say(f"{entry.name:12} {entry.summary}")
        return
    if everything == bool(model or weights):
        raise InputError("give --model NAME, --weights FILE or both; or else --all or --list")
    if residual_scale is not None and not weights:
        raise InputError("--residual-scale goes with --weights")
    stated: dict[str, Any] = {
        "value_range": console.numbers("--range", value_range, float),
        "bands": bands and bands.split(","),
        "mean": console.numbers("--mean", mean, float),
        "std": console.numbers("--std", std, float),
        "classes": classes and classes.lower().split(","),
        "reflectance": reflectance,
        "overlap": overlap,
    }
    stated = {name: value for name, value in stated.items() if value is not None}
    is_onnx = bool(weights and weights.suffix.lower() == ".onnx")
    if stated and not is_onnx:
        raise InputError("a range, bands, a normalisation and classes go with --weights FILE.onnx")
    checkpoints = [entry.weights for entry in catalogue.SHIPPED.values()]
    if weights:
        checkpoints = [weights]
    elif model:
        checkpoints = [catalogue.find(model).weights]
    into_folder = everything or output is None or output.is_dir()
    for checkpoint in checkpoints:
        path = output or Path()
        if into_folder:
            path /= f"{model or checkpoint.stem}.onnx"
        if path.suffix.lower() != ".onnx":
            raise OutputError(f"{path} must end in .onnx")
        if is_onnx:
            _adopt(checkpoint, path, stated, overwrite)
        else:
            _export(checkpoint, path, model, residual_scale, overwrite)


def _adopt(source: Path, path: Path, stated: dict[str, Any], overwrite: bool) -> None:
    from rs_export.foreign_onnx import Stated, adopt

    if not source.is_file():
        raise ModelError(f"there is no model {source}")
    if path.exists() and path.samefile(source):
        raise OutputError(f"{path} is the input: choose another with --output")
    _check_is_free(path, source, overwrite)
    with console.activity(f"Measuring {source.stem}"):
        info = adopt(source, Stated(**stated), path)
    _report(path, info, "described")


def _export(
    checkpoint: Path, path: Path, model: str | None, residual_scale: float | None, overwrite: bool
) -> None:
    from rs_export.checkpoints import load_generator
    from rs_export.onnx_export import export

    generator = load_generator(checkpoint, residual_scale)
    found = type(generator).__name__
    if model and found != catalogue.find(model).architecture:
        raise ModelError(f"{checkpoint} holds a {found} network, not {model}: leave out --model")
    _check_is_free(path, checkpoint, overwrite)
    with console.activity(f"Exporting {checkpoint.stem}"):
        info = export(generator, checkpoint, path)
    _report(path, info, "matches PyTorch")


def _check_is_free(path: Path, source: Path, overwrite: bool) -> None:
    """Writing over an export of the same file loses nothing."""
    digest = hashlib.sha256(source.read_bytes()).hexdigest().encode()
    if path.exists() and not overwrite and digest not in path.read_bytes():
        raise OutputError(f"{path} exists and holds another model: pass --overwrite to replace it")


def _report(path: Path, info: ModelInfo, verdict: str) -> None:
    from rs_engine.selection.halo import SEAMLESS

    job = "cloud masks" if info.task == "clouds" else f"x{info.scale}"
    console.say(f"wrote {path}: {job}, {verdict}, halo {info.halo} px")
    if info.halo_error > SEAMLESS:
        console.say(
            f"even with that halo, tiles differ by up to {info.halo_error:.1f} levels at seams"
        )


def main() -> None:
    console.run(app, extra="export")
