"""rs-infer"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from rs_engine.cli import console, flags
from rs_engine.config import CLOUD_MODEL, DEFAULT_MODEL, Codec
from rs_engine.errors import InputError

if TYPE_CHECKING:
    from rs_engine.files.jobs.process import Report

app = console.new_app()


def _diagnose(asked: bool) -> None:
    if asked:
        from rs_engine.cli.diagnosis import diagnose

        raise Exit(0 if diagnose(console.say) else 1)


@app.command()
def infer(
    source: Annotated[
        str, Argument(metavar="INPUT", help="A photo, a raster, a GDAL subdataset or a folder.")
    ],
    target: Annotated[Path, Argument(metavar="OUTPUT", help="A file, or a folder for a folder.")],
    model: Annotated[str, Option(help="compact, tiny, cloud_gan or an ONNX file.")] = DEFAULT_MODEL,
    backend: flags.BackendFlag = "auto",
    precision: flags.PrecisionFlag = "auto",
    tile: Annotated[int | None, Option(help="The longest side of a tile, in pixels.")] = None,
    device: flags.DeviceFlag = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing outputs.")] = False,
    window: Annotated[
        str | None, Option(metavar="LEFT,TOP,WIDTH,HEIGHT", help="Only this part, in pixels.")
    ] = None,
    output_scale: flags.OutputScaleFlag = None,
    bands: Annotated[
        str | None, Option(metavar="N,N,...", help="Only these bands: red, green and blue first.")
    ] = None,
    value_range: Annotated[
        str | None, Option("--range", metavar="BLACK,WHITE", help="In place of the scene's own.")
    ] = None,
    compress: Annotated[
        Codec | None, Option(help="A GeoTIFF's codec: deflate by default. Only jpeg is lossy.")
    ] = None,
    cog: Annotated[bool, Option("--cog", help="Write a cloud-optimised GeoTIFF.")] = False,
    skip_clouds: Annotated[
        bool, Option("--skip-clouds", help="Only interpolate what lies under cloud.")
    ] = False,
    cloud_mask: Annotated[
        bool, Option("--cloud-mask", help="Also write the mask, as NAME.clouds.tif.")
    ] = False,
    cloud_model: Annotated[str, Option(help="The model for those two.")] = CLOUD_MODEL,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Spread the work over a Dask cluster.")
    ] = None,
    workers: Annotated[
        int | None, Option(min=1, max=256, help="Spread it over this many processes here.")
    ] = None,
    diagnose: Annotated[
        bool,
        Option("--diagnose", callback=_diagnose, is_eager=True, help="Try each backend, and exit."),
    ] = False,
    version: flags.VersionFlag = False,
) -> None:
    """Upscale photos and rasters, or mask their clouds, keeping georeference and metadata."""
    options = {
        "window": console.numbers("--window", window, int),
        "bands": console.numbers("--bands", bands, int),
        "value_range": console.numbers("--range", value_range, float),
        "compress": compress,
        "cog": cog,
        "skip_clouds": skip_clouds,
        "cloud_mask": cloud_mask,
        "cloud_model": cloud_model,
    }
    settings: dict[str, Any] = {
        "model": model,
        "backend": backend,
        "precision": precision,
        "tile": tile,
        "device": flags.devices(device),
        "output_scale": output_scale,
    }
    if scheduler and workers:
        raise InputError("--workers starts a cluster, and --scheduler names one: give one of them")
    with (
        _on_a_cluster(settings, scheduler, workers)
        if scheduler or workers
        else _here(settings) as run
    ):
        start = time.perf_counter()
        with console.progress_bar(Path(source).name) as progress:
            report = run(source, target, overwrite=overwrite, progress=progress, **options)
        seconds = time.perf_counter() - start
    for mask, cover in report.cloud_cover.items():
        console.say(f"cloud cover {cover:.1%}: {mask}")
    written = target if target.is_file() else f"{len(report.written)} files to {target}"
    console.say(f"wrote {written}: {report.pixels / 1e6:.3g} MP in {seconds:.1f} s")
    if report.skipped:
        console.say(f"kept {len(report.skipped)} outputs that existed; --overwrite replaces them")


@contextmanager
def _here(settings: dict[str, Any]) -> Iterator[Callable[..., "Report"]]:
    from rs_engine.engine import Engine

    with console.activity(f"Loading {settings['model']}"):
        engine = Engine(**settings)
    with engine:
        console.say(str(engine))
        yield engine.process


@contextmanager
def _on_a_cluster(
    settings: dict[str, Any], scheduler: str | None, workers: int | None
) -> Iterator[Callable[..., "Report"]]:
    from rs_engine.cluster import connection, process

    with ExitStack() as stack:
        with console.activity("Finding the workers"):
            cluster = (
                connection.connected(scheduler)
                if scheduler
                else connection.local_cluster(workers or 1)
            )
            client = stack.enter_context(cluster)
        count = len(client.nthreads())
        console.say(f"{settings['model']} on {count} worker{'s' * (count != 1)}")
        yield partial(process, client, **settings)


def main() -> None:
    console.run(app, extra="cluster")
