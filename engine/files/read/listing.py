"""Finds the images in a folder."""

import os
from fnmatch import fnmatch
from pathlib import Path

from rs_engine.errors import InputError

WRITABLE_SUFFIXES = (".tif", ".tiff", ".jpg", ".jpeg", ".png", ".webp", ".bmp")
# A folder must not pass over these in silence, whether or not GDAL can read them.
_OTHER_SUFFIXES = (
    *(".jp2", ".j2k", ".img", ".vrt", ".nc", ".h5", ".hdf", ".ntf", ".nitf", ".pix", ".asc"),
    *(".bil", ".bip", ".bsq", ".ecw", ".sid", ".gif", ".heic", ".avif", ".dng"),
)


def is_product(path: Path) -> bool:
    """A Sentinel-2 folder or archive, which is one scene."""
    return path.suffix.upper() == ".SAFE" or fnmatch(path.name.upper(), "S2?_*.ZIP")


def images_in(folder: Path, leave_out: Path | None = None) -> list[Path]:
    """Relative paths, in order. Hidden files and folders are thumbnails and drafts, not images."""

    def unreadable(error: OSError) -> None:
        raise InputError(f"cannot list {error.filename}: {error.strerror}") from error

    suffixes, found = WRITABLE_SUFFIXES + _OTHER_SUFFIXES, []
    for parent, folders, files in os.walk(folder, onerror=unreadable):
        inside = [Path(parent, name) for name in folders if name[0] != "."]
        folders[:] = [f.name for f in inside if f.resolve() != leave_out and not is_product(f)]
        paths = (Path(parent, name) for name in files if name[0] != ".")
        found += [path for path in paths if path.suffix.lower() in suffixes or is_product(path)]
        found += filter(is_product, inside)
    return sorted(path.relative_to(folder) for path in found)
