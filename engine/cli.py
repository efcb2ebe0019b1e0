"""rs-infer"""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rs_engine import console
from rs_engine.options import DEFAULT_MODEL, Backend, Precision

app = console.new_app()


@app.command()
def infer(
    source: Annotated[Path, Argument(metavar="INPUT", help="An image, a GeoTIFF or a folder.")],
    target: Annotated[Path, Argument(metavar="OUTPUT", help="A file, or a folder for a folder.")],
    model: Annotated[str, Option(help="compact, tiny or an ONNX file.")] = DEFAULT_MODEL,
    backend: Annotated[Backend, Option(help="auto takes the fastest that works here.")] = "auto",
    precision: Annotated[Precision, Option(help="auto takes the backend's fastest.")] = "auto",
    tile: Annotated[int | None, Option(help="The longest side of a tile, in pixels.")] = None,
    device: Annotated[int | None, Option(help="The GPU's number.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing outputs.")] = False,
) -> None:
    """Upscale an image, a GeoTIFF or a folder of them, keeping georeference and metadata."""
    from rs_engine.engine import Engine

    with console.activity(f"Loading {model}"):
        engine = Engine(model, backend=backend, precision=precision, tile=tile, device=device)
    with engine:
        console.say(str(engine))
        start = time.perf_counter()
        with console.progress_bar(source.name) as progress:
            report = engine.process(source, target, overwrite=overwrite, progress=progress)
        seconds = time.perf_counter() - start
    written = target if report.written == [target] else f"{len(report.written)} files to {target}"
    console.say(f"wrote {written}: {report.pixels / 1e6:.3g} MP in {seconds:.1f} s")
    if report.skipped:
        console.say(f"kept {len(report.skipped)} outputs that existed; --overwrite replaces them")


def main() -> None:
    console.run(app)
