"""Finds the images in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rs_engine.errors import InputError
from rs_engine.files.read.decoded import DECODED_SUFFIXES
from rs_engine.files.read.gdal import RAW_SUFFIXES, files_of
from rs_engine.files.read.products import is_product

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".jpe")
WRITABLE_SUFFIXES = (".tif", ".tiff", *JPEG_SUFFIXES, ".png", ".webp", ".bmp")
# A folder must not pass over these in silence, whether or not GDAL can read them.
_IMAGE_SUFFIXES = {
    *(".jp2", ".j2k", ".img", ".vrt", ".nc", ".h5", ".hdf", ".ntf", ".nitf", ".pix", ".asc"),
    *(".bil", ".bip", ".bsq", ".ecw", ".sid", ".gif", ".mpo"),
    *(*WRITABLE_SUFFIXES, *DECODED_SUFFIXES, *RAW_SUFFIXES),
}
_SIDECAR_SUFFIXES = {
    *(".msk", ".ovr", ".aux", ".rrd", ".hdr", ".prj", ".wld", ".tfw", ".jgw", ".pgw", ".bpw"),
    *(".tifw", ".jpgw", ".pngw", ".j2w", ".rpb", ".imd", ".sta", ".stx"),
}


class Listing(NamedTuple):
    """Paths within a folder, in order."""

    images: list[Path]
    ignored: list[Path]  # the files that are neither an image nor a part of one


def images_in(folder: Path, leave_out: Path | None = None) -> list[Path]:
    return listing(folder, leave_out).images


def listing(folder: Path, leave_out: Path | None = None) -> Listing:
    """Hidden files and folders are thumbnails and drafts, and are not counted."""
    images, unknown = set[Path](), list[Path]()
    for path in _walk(folder, folder.resolve(), {leave_out}):
        if path.suffix.lower() in _IMAGE_SUFFIXES or is_product(path):
            images.add(path)
        elif path.suffix.lower() not in _SIDECAR_SUFFIXES and not path.name.endswith(".aux.xml"):
            unknown.append(path)
    # Largest first: GDAL would open any file beside an ENVI header as its pixels.
    unknown.sort(key=lambda path: -path.stat().st_size if path.is_file() else 0)
    stems, ignored = {path.with_suffix(""): path for path in images}, list[Path]()
    for path in unknown:
        parts = set(files_of(path)) if path.is_file() else set()
        namesake = stems.get(path.with_suffix(""))
        if parts and not (namesake and parts & set(files_of(namesake))):
            images.add(path)
            stems.setdefault(path.with_suffix(""), path)
        else:
            ignored.append(path)
    return Listing(*(sorted(p.relative_to(folder) for p in each) for each in (images, ignored)))


def _walk(folder: Path, root: Path, seen: set[Path | None]) -> Iterator[Path]:
    """Files and products. A linked folder is visited once, under its own name if it has one."""
    try:
        with os.scandir(folder) as found:
            entries = sorted((e for e in found if e.name[0] != "."), key=lambda e: e.name)
    except OSError as error:
        raise InputError(f"cannot list {folder}: {error.strerror}") from error
    for entry in entries:
        path = folder / entry.name
        if not entry.is_dir():
            yield path
            continue
        real = path.resolve()
        is_loop = entry.is_symlink() and (real.is_relative_to(root) or root.is_relative_to(real))
        if real not in seen and not is_loop:
            seen.add(real)
            yield from [path] if is_product(path) else _walk(path, root, seen)
