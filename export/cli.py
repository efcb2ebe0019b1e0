"""rs-export"""

from pathlib import Path
from typing import Annotated

from typer import Option

from rs_engine.cli import console, flags
from rs_engine.errors import InputError, ModelError, OutputError
from rs_export import catalogue

app = console.new_app()


@app.command()
def export_command(
    model: Annotated[str | None, Option(help="A model from --list.")] = None,
    weights: Annotated[
        Path | None, Option(help="A checkpoint: ours, ESRGAN, Real-ESRGAN or SRVGGNetCompact.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The ONNX file, or the folder for --all.")
    ] = None,
    residual_scale: Annotated[
        float | None, Option(help="For an RRDB checkpoint that does not state its own.")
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
        _export(checkpoint, path, model, residual_scale, overwrite)


def _export(
    checkpoint: Path, path: Path, model: str | None, residual_scale: float | None, overwrite: bool
) -> None:
    from rs_engine.selection.halo import SEAMLESS
    from rs_export.checkpoints import load_generator
    from rs_export.onnx_export import export, was_exported_from

    if path.suffix.lower() != ".onnx":
        raise OutputError(f"{path} must end in .onnx")
    generator = load_generator(checkpoint, residual_scale)
    found = type(generator).__name__
    if model and found != catalogue.find(model).architecture:
        raise ModelError(f"{checkpoint} holds a {found} network, not {model}: leave out --model")
    if path.exists() and not overwrite and not was_exported_from(path, checkpoint):
        raise OutputError(f"{path} exists and holds another model: pass --overwrite to replace it")
    with console.activity(f"Exporting {checkpoint.stem}"):
        info = export(generator, checkpoint, path)
    job = "cloud masks" if info.task == "clouds" else f"x{info.scale}"
    console.say(f"wrote {path}: {job}, matches PyTorch, halo {info.halo} px")
    if info.halo_error > SEAMLESS:
        console.say(
            f"even with that halo, tiles differ by up to {info.halo_error:.1f} levels at seams"
        )


def main() -> None:
    console.run(app, extra="export")
