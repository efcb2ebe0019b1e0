"""Opens and creates GDAL datasets. Only a URL that the user names can reach a network."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from itertools import chain
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, DatasetWriter
from rasterio.session import DummySession

from rs_engine.errors import InputError, reported_as
from rs_engine.files.read import products, urls
from rs_engine.files.read.decoded import DECODED_SUFFIXES, decoded
from rs_engine.files.read.remote import SERVER_DRIVERS, is_remote, points_at_a_server

# For our own calls alone. catch_warnings would not be safe among threads.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=r"rs_engine\.")

RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".iiq")
IS_RAW = "is a camera's raw file: develop it into a TIFF or a JPEG first"
_SETTINGS = {
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,  # that path does not report a truncated file
    "GDAL_TIFF_INTERNAL_MASK": True,
    "JPEGMEM": "4000M",  # GDAL's own limit refuses a progressive JPEG of 200 MP
}
_OFFLINE = {
    # A VRT, or XML under an image's name, can point at a server.
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_HTTP_PROXY": urls.OFFLINE,
    "GDAL_HTTPS_PROXY": urls.OFFLINE,
    "VRT_NUM_THREADS": 1,  # GDAL's own threads would not see the settings above
    "GTI_NUM_THREADS": 1,
}
_NOT_LOCAL = "points at a server or a tile index, and a file's contents are never followed there"
_CHOICES_LISTED = 12


def environment(**settings: object) -> rasterio.Env:
    return _environment(_OFFLINE | settings)


@contextmanager
def open_raster(
    source: str | PathLike[str], *, all_bands: bool = False, **settings: object
) -> Iterator[DatasetReader]:
    """A local file, a satellite product, or one of GDAL's names for a part of a file.

    With `all_bands`, Sentinel-2's 20 m bands follow its 10 m ones. `settings` are GDAL's.
    """
    name, path = fspath(source), Path(source)
    if points_at_a_server(path):
        raise InputError(f"{source} {_NOT_LOCAL}")
    if os.path.exists(name):  # noqa: PTH110, as Path's raises for a name that is too long
        name = _local_name(path)
    elif is_remote(name):
        raise InputError(f"{urls.public_name(name)} is on a server: download it first")
    elif ":" not in name[2:] and not name.startswith("/vsi"):
        raise InputError(f"{name} does not exist")
    with environment(**settings), ExitStack() as stack:
        with reported_as(InputError, f"cannot read {source}"):
            raster = stack.enter_context(_opened(name, path, all_bands))
        if is_remote(_overview_file(raster)) or any(map(is_remote, raster.files)):
            raise InputError(f"{source} {_NOT_LOCAL}")
        yield raster


@contextmanager
def open_url(url: str) -> Iterator[DatasetReader]:
    """A GeoTIFF, read by ranges. Other formats can name further files, and so are not opened."""
    (name, settings), shown = urls.for_gdal(url), urls.public_name(url)
    with urls.secrets_hidden(url), _environment(settings):
        with reported_as(InputError, f"cannot read {shown} as a GeoTIFF"):
            raster = DatasetReader(name, driver=["GTiff"])
        with raster:
            if _overview_file(raster):
                raise InputError(f"{shown} {_NOT_LOCAL}")
            yield raster


def files_of(path: Path) -> list[Path]:
    """All that GDAL would read a file from, or none if it knows no raster there."""
    try:
        if points_at_a_server(path):
            return []
        with environment(), _dataset(_local_name(path)) as raster:
            return [path] if _overview_file(raster) else local_files(raster) or [path]
    except (RasterioError, InputError):
        return []


def create_tiff(path: str, **profile: Any) -> DatasetWriter:
    return DatasetWriter(path, "w", driver="GTiff", **profile)


def local_files(raster: DatasetReader) -> list[Path]:
    """All that it is read from. For a file in an archive, the archive."""
    paths = (Path(re.sub(r"^(/vsi\w+/)+", "", name)) for name in raster.files)
    found = (next(filter(os.path.isfile, chain([path], path.parents)), None) for path in paths)
    return list(dict.fromkeys(path for path in found if path))


def _environment(settings: dict[str, object]) -> rasterio.Env:
    # With a session of its own, rasterio would have boto3 look for credentials.
    return rasterio.Env(session=DummySession(), **_SETTINGS, **settings)


def _overview_file(raster: DatasetReader) -> str:
    return str(raster.get_tag_item("OVERVIEW_FILE", "OVERVIEWS") or "")


def _local_name(path: Path) -> str:
    if path.suffix.lower() in RAW_SUFFIXES:
        raise InputError(f"{path} {IS_RAW}")
    if path.suffix.upper() == ".SAFE":
        path = next(path.glob("*MTD_*.xml"), path)
    name = path.absolute().as_posix()
    if re.search("[\udc80-\udcff]", name):
        raise InputError(f"the name of {path} is not UTF-8, which GDAL needs: rename it")
    return name


@cache
def _local_drivers() -> list[str]:
    with environment() as env:
        return [driver for driver in env.drivers() if driver not in SERVER_DRIVERS]


def _dataset(name: str) -> DatasetReader:
    return DatasetReader(name, driver=_local_drivers())


def _opened(name: str, path: Path, all_bands: bool) -> AbstractContextManager[DatasetReader]:
    if path.suffix.lower() in DECODED_SUFFIXES:
        return decoded(path)
    if products.landsat_files(path):
        name = products.landsat_stack(path, open_raster)
    raster = _dataset(name)
    if raster.subdatasets and (not raster.count or raster.driver == "GTiff"):
        with raster:
            raster = _dataset(_only_choice(raster, path, all_bands))
    opened: AbstractContextManager[DatasetReader] = raster
    return opened


def _only_choice(raster: DatasetReader, source: Path, all_bands: bool) -> str:
    tags = raster.tags(ns="SUBDATASETS")
    names: list[str] = [name for key, name in tags.items() if key.endswith("_NAME")]
    if raster.driver == "SENTINEL2":
        fine, coarse = ([name for name in names if f":{m}m" in name] for m in (10, 20))
        if all_bands and len(fine) == len(coarse) == 1:
            return products.sentinel_stack(fine + coarse, _dataset)
        names = fine or names
    if len(names) > 1:
        listed = ", ".join(names[:_CHOICES_LISTED]) + ", ..." * (len(names) > _CHOICES_LISTED)
        raise InputError(f"{source} holds several images: give one of these as the input: {listed}")
    return names[0]
