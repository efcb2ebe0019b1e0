"""Opens and creates GDAL datasets. Nothing opened here can reach a network."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import rasterio
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader, DatasetWriter

from rs_engine.errors import InputError, reported_as
from rs_engine.files.read.listing import is_product
from rs_engine.files.read.remote import SERVER_DRIVERS, is_remote, points_at_a_server

# For our own calls alone. catch_warnings would not be safe among threads.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=r"rs_engine\.")

_SETTINGS = {
    # A VRT, or XML under an image's name, can point at a server. curl refuses this proxy unasked.
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_HTTP_PROXY": "offline://rs-engine",
    "GDAL_HTTPS_PROXY": "offline://rs-engine",
    "VRT_NUM_THREADS": 1,  # GDAL's own threads would not see the settings above
    "GTI_NUM_THREADS": 1,
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,  # that path does not report a truncated file
    "GDAL_TIFF_INTERNAL_MASK": True,
}
_NOT_LOCAL = "points at a server or a tile index, and only local files are read"
_CHOICES_LISTED = 12


def environment(**settings: object) -> rasterio.Env:
    return rasterio.Env(**_SETTINGS, **settings)


@contextmanager
def open_raster(source: str | PathLike[str]) -> Iterator[DatasetReader]:
    """A file, a Sentinel-2 product, or one of GDAL's names for a part of a file."""
    name, path = fspath(source), Path(source)
    if points_at_a_server(path):
        raise InputError(f"{source} {_NOT_LOCAL}")
    if path.exists():
        name = _product_index(path).absolute().as_posix()
    elif is_remote(name):
        raise InputError("the input is on a server, and only local files are read: download it")
    elif ":" not in name[2:] and not name.startswith("/vsi"):
        raise InputError(f"{name} does not exist")
    with environment() as env, reported_as(InputError, f"cannot read {source}"):
        drivers = [driver for driver in env.drivers() if driver not in SERVER_DRIVERS]
        raster = DatasetReader(name, driver=drivers)
        if raster.subdatasets and (not raster.count or raster.driver == "GTiff"):
            with raster:
                raster = DatasetReader(_only_choice(raster, source), driver=drivers)
    with environment(), raster:
        if any(map(is_remote, raster.files)):
            raise InputError(f"{source} {_NOT_LOCAL}")
        yield raster


def create_tiff(path: str, **profile: Any) -> DatasetWriter:
    return DatasetWriter(path, "w", driver="GTiff", **profile)


def local_files(raster: DatasetReader) -> list[Path]:
    """All that it is read from. For a file in an archive, the archive."""
    paths = (Path(re.sub(r"^(/vsi\w+/)+", "", name)) for name in raster.files)
    found = (next(filter(Path.is_file, (path, *path.parents)), None) for path in paths)
    return list(dict.fromkeys(path for path in found if path))


def _product_index(path: Path) -> Path:
    return next(path.glob("*MTD_*.xml"), path) if path.is_dir() and is_product(path) else path


def _only_choice(raster: DatasetReader, source: object) -> str:
    tags = raster.tags(ns="SUBDATASETS")
    names: list[str] = [name for key, name in tags.items() if key.endswith("_NAME")]
    if raster.driver == "SENTINEL2":
        names = [name for name in names if ":10m" in name] or names
    if len(names) > 1:
        listed = ", ".join(names[:_CHOICES_LISTED]) + ", ..." * (len(names) > _CHOICES_LISTED)
        raise InputError(f"{source} holds several images: give one of these as the input: {listed}")
    return names[0]
