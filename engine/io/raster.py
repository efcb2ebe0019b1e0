"""Georeferenced rasters, which stream through in blocks and come out as GeoTIFF."""

import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, DatasetWriter
from rasterio.windows import Window

from rs_engine import tiling
from rs_engine.errors import InputError, OutputError, reported_as
from rs_engine.io.atomic import atomic_path
from rs_engine.io.georeference import scaled_georeference
from rs_engine.pipeline import MOST_BANDS, Pipeline, Progress
from rs_engine.pixels import Pixels

LONGEST_SIDE = 500_000

_BLOCK = 1024  # input pixels; a multiple of the output's own blocks, so each is written once
_FILE_BLOCK = 256
_BEST_COMPRESSION = 4  # what a lossless codec might reach on upscaled imagery
_LAYOUT = {
    "driver": "GTiff",
    "tiled": True,
    "blockxsize": _FILE_BLOCK,
    "blockysize": _FILE_BLOCK,
    "compress": "deflate",
    "zlevel": 1,
    "predictor": 2,
    "bigtiff": "if_safer",
    "num_threads": "all_cpus",
}
# A VRT can point at other files and at servers, so it is not among them.
_DRIVERS = ["GTiff", "PNG", "JPEG", "BMP", "WEBP", "JP2OpenJPEG", "HFA"]


def upscale_raster(pipeline: Pipeline, source: Path, target: Path, progress: Progress) -> int:
    """Returns the number of input pixels."""
    scale = pipeline.info.scale
    with open_raster(source) as raster:
        _check_input(raster, source)
        if target.suffix.lower() not in (".tif", ".tiff"):
            raise OutputError(f"{target} cannot keep the georeference of {source}: write a .tif")
        axes = (tiling.blocks(length, _BLOCK, pipeline.info.halo) for length in raster.shape)
        blocks = list(product(*axes))
        with atomic_path(target) as draft:
            _check_room(raster, scale, target)
            _check_no_gaps(raster, source, [Window.from_slices(r.keep, c.keep) for r, c in blocks])
            frames = (_read(raster, source, Window.from_slices(r.read, c.read)) for r, c in blocks)
            with _created(draft, target, raster, scale) as output:
                for i, result in enumerate(pipeline.map(frames)):
                    rows, columns = blocks[i]
                    kept = _avoid(raster.nodata, result[rows.crop(scale), columns.crop(scale)])
                    window = Window.from_slices(rows.target(scale), columns.target(scale))
                    output.write(kept.transpose(2, 0, 1), window=window)
                    progress((i + 1) / len(blocks))
        for stale in (".aux.xml", ".ovr", ".msk"):  # they describe the file that was replaced
            target.with_name(target.name + stale).unlink(missing_ok=True)
        return int(raster.width * raster.height)


@contextmanager
def open_raster(path: Path) -> Iterator[DatasetReader]:
    with rasterio.Env(GDAL_CACHEMAX=128 << 20), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        with reported_as(InputError, f"cannot read {path}"):
            raster = DatasetReader(path.absolute().as_posix(), driver=_DRIVERS)
        with raster:
            yield raster


def _check_input(raster: DatasetReader, path: Path) -> None:
    if max(raster.shape) > LONGEST_SIDE or not 0 < raster.count <= MOST_BANDS:
        raise InputError(
            f"{path} is {raster.width} x {raster.height} with {raster.count} bands, "
            f"and the limits are {LONGEST_SIDE} a side and {MOST_BANDS} bands"
        )
    if raster.subdatasets:
        raise InputError(f"{path} holds several images: save them as separate files")
    if ColorInterp.palette in raster.colorinterp:
        raise InputError(
            f"{path} has a palette, which may hold classes: expand it if it is a picture"
        )
    if set(raster.dtypes) != {"uint8"} or "NBITS" in raster.tags(1, "IMAGE_STRUCTURE"):
        raise InputError(f"{path} does not hold 8-bit pixels, and this release reads only those")


def _check_room(raster: DatasetReader, scale: int, target: Path) -> None:
    size = raster.width * raster.height * raster.count * scale**2
    free = shutil.disk_usage(target.parent).free
    if free < size // _BEST_COMPRESSION:
        raise OutputError(
            f"{target} needs up to {size / 1e9:.1f} GB, and its disk has {free / 1e9:.1f} GB free"
        )


def _check_no_gaps(raster: DatasetReader, path: Path, windows: list[Window]) -> None:
    """The network would smear the colour of a gap into the ground beside it."""
    if all(flags == [MaskFlags.all_valid] for flags in raster.mask_flag_enums):
        return
    with reported_as(InputError, f"cannot read {path}"):
        if any(raster.read_masks(window=window).min() < 255 for window in windows):
            raise InputError(
                f"{path} has nodata or transparent pixels, which this release cannot upscale"
            )


def _read(raster: DatasetReader, path: Path, window: Window) -> Pixels:
    with reported_as(InputError, f"cannot read {path}"):
        bands: Pixels = raster.read(window=window)
    return bands.transpose(1, 2, 0)


def _avoid(nodata: float | None, pixels: Pixels) -> Pixels:
    """No valid pixel may come out as nodata."""
    if nodata is not None:
        pixels[pixels == nodata] = 254 if nodata == 255 else nodata + 1
    return pixels


@contextmanager
def _created(draft: Path, target: Path, like: DatasetReader, scale: int) -> Iterator[DatasetWriter]:
    size = {"width": like.width * scale, "height": like.height * scale, "count": like.count}
    place = scaled_georeference(like, scale)
    try:
        with rasterio.open(
            draft.absolute(), "w", dtype="uint8", nodata=like.nodata, **size, **place, **_LAYOUT
        ) as output:
            output.colorinterp, output.descriptions = like.colorinterp, like.descriptions
            output.scales, output.offsets, output.units = like.scales, like.offsets, like.units
            for band in range(like.count + 1):
                tags = like.tags(band).items()
                output.update_tags(
                    band, **{k: v for k, v in tags if not k.startswith("STATISTICS_")}
                )
            yield output
        whole = _is_whole(draft)
    except RasterioError as error:
        raise OutputError(f"cannot write {target}: {error.__cause__ or error}") from error
    if not whole:
        raise OutputError(f"cannot write all of {target}: is its disk full?")


def _is_whole(path: Path) -> bool:
    """GDAL only logs the writes that fail in its worker threads, or while it closes a file."""
    length = path.stat().st_size
    with rasterio.open(path.absolute()) as written:
        for (row, column), _ in written.block_windows(1):
            offset, size = (
                int(written.get_tag_item(f"BLOCK_{fact}_{column}_{row}", "TIFF", bidx=1) or 0)
                for fact in ("OFFSET", "SIZE")
            )
            if not size or offset + size > length:
                return False
    return True
