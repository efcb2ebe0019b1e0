"""rs-infer"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from rs_engine.cli import console, flags
from rs_engine.config import CLOUD_MODEL, DEFAULT_MODEL, Codec, EngineConfig, FileOptions
from rs_engine.errors import InputError
from rs_engine.system.redaction import without_secrets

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
        str,
        Argument(
            metavar="INPUT", help="A photo, a raster, a GDAL subdataset, a COG's URL or a folder."
        ),
    ],
    target: Annotated[Path, Argument(metavar="OUTPUT", help="A file, or a folder for a folder.")],
    model: Annotated[
        str, Option(help="compact, tiny, nano, cloud_gan or an ONNX file.")
    ] = DEFAULT_MODEL,
    backend: flags.BackendFlag = "auto",
    precision: flags.PrecisionFlag = "auto",
    tile: Annotated[int | None, Option(help="The longest side of a tile, in pixels.")] = None,
    device: flags.DeviceFlag = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing outputs.")] = False,
    window: Annotated[
        str | None, Option(metavar="LEFT,TOP,WIDTH,HEIGHT", help="Only this part, in pixels.")
    ] = None,
    bounds: Annotated[
        str | None, Option(metavar="W,S,E,N", help="Only this part, in the raster's CRS.")
    ] = None,
    bounds_crs: Annotated[
        str | None, Option(metavar="CRS", help="Another CRS for --bounds, such as EPSG:4326.")
    ] = None,
    clip: Annotated[
        Path | None, Option(metavar="AREA.geojson", help="Only what lies inside these polygons.")
    ] = None,
    resolution: Annotated[
        float | None, Option(help="The output's pixel size, in the raster's units.")
    ] = None,
    output_scale: Annotated[
        float | None, Option(help="Any scale from 1 to the model's, such as 2 or 2.5.")
    ] = None,
    keep_means: Annotated[
        bool, Option("--keep-means", help="Make each input pixel the mean of its output pixels.")
    ] = False,
    bands: Annotated[
        str | None,
        Option(metavar="N,NAME,...|all", help="Only these bands: red, green and blue first."),
    ] = None,
    class_bands: Annotated[
        str | None,
        Option(
            metavar="N,NAME,...|all|none", help="The bands of flags or classes, to repeat exactly."
        ),
    ] = None,
    nodata: Annotated[
        float | None, Option(help="The value of gaps, if the file names none.")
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
    shadows: Annotated[
        bool, Option("--shadows", help="Mark cloud shadow in a mask, with the value 2.")
    ] = False,
    probability: Annotated[
        bool, Option("--probability", help="Write the probability of cloud in place of a mask.")
    ] = False,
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
    options: dict[str, Any] = {
        "window": console.numbers("--window", window, int),
        "bounds": console.numbers("--bounds", bounds, float),
        "bounds_crs": bounds_crs,
        "clip": clip,
        "resolution": resolution,
        "keep_means": keep_means,
        "bands": _bands(bands),
        "class_bands": _bands(class_bands),
        "nodata": nodata,
        "shadows": shadows,
        "probability": probability,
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
    }
    if scheduler and workers:
        raise InputError("--workers starts a cluster, and --scheduler names one: give one of them")
    with (
        _on_a_cluster(settings | {"output_scale": output_scale}, scheduler, workers)
        if scheduler or workers
        else _here(settings, FileOptions(**options), output_scale) as run
    ):
        start = time.perf_counter()
        with console.progress_bar(Path(without_secrets(source)).name) as progress:
            report = run(source, target, overwrite=overwrite, progress=progress, **options)
        seconds = time.perf_counter() - start
    for mask, cover in report.cloud_cover.items():
        console.say(f"cloud cover {cover:.1%}: {mask}")
    written = target if target.is_file() else f"{len(report.written)} files to {target}"
    console.say(f"wrote {written}: {report.pixels / 1e6:.3g} MP in {seconds:.1f} s")
    if report.skipped:
        console.say(f"kept {len(report.skipped)} outputs that existed; --overwrite replaces them")
    if ignored := report.ignored:
        named = ", ".join(path.name for path in ignored[:3]) + ", ..." * (len(ignored) > 3)
        console.say(f"ignored {len(ignored)} files that are not images: {named}")


def _bands(text: str | None) -> str | tuple[int | str, ...] | None:
    if text is None or text in ("all", "none"):
        return text
    return tuple(int(band) if band.strip().isdecimal() else band for band in text.split(","))


@contextmanager
def _here(
    settings: dict[str, Any], options: FileOptions, scale: float | None
) -> Iterator[Callable[..., "Report"]]:
    with console.importing():
        import rs_engine.files.jobs.flow  # noqa: F401
        from rs_engine.engine import Engine
        from rs_engine.selection.loading import with_output_scale

    with console.activity(f"Loading {settings['model']}"):
        config, options = with_output_scale(EngineConfig(**settings), options, scale)
        engine = Engine(config)
    with engine:
        console.say(str(engine))
        yield partial(engine.process, output_scale=options.output_scale)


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
    # Its matrices are tiny, and BLAS's idle threads would spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    console.run(app, extra="cluster")
