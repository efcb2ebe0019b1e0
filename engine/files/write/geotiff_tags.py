"""A GeoTIFF's metadata as GDAL codes it. Files that differ only in their origin share the work."""

import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from rasterio import Affine

from rs_engine.files.metadata import tiff_directories
from rs_engine.files.metadata.description import Description
from rs_engine.files.metadata.tiff_directories import Directory
from rs_engine.files.read.gdal import environment

_TIE_POINT, _GDAL_METADATA = 33922, 42112
_ANY_ORIGIN, _ANY_RECORD = (1.0, 1.0), "rs-engine-record-to-come"
_NEEDS_NO_ESCAPES = re.compile(r"[\w ,.;-]+", re.ASCII)


class Coded(NamedTuple):
    tags: Directory
    sidecar: bytes | None  # the .aux.xml, for what a TIFF cannot hold


@dataclass(frozen=True)
class _Shared:
    """What is to be coded, known by its `key`."""

    key: str
    description: Description = field(compare=False)
    layout: Mapping[str, Any] = field(compare=False)


def coded(description: Description, layout: Mapping[str, Any]) -> Coded:
    """GDAL takes longer over this than a small file's pixels take to compress."""
    place, record = description.georeference, description.record
    a, b, x, d, e, y = (place.get("transform") or Affine.identity())[:6]
    is_usual = place.keys() == {"crs", "transform"} and b == d == 0 > e and not description.palette
    if is_usual and _NEEDS_NO_ESCAPES.fullmatch(record):
        moved = place | {"transform": Affine(a, 0, _ANY_ORIGIN[0], 0, e, _ANY_ORIGIN[1])}
        blank = replace(description, georeference=moved, record=_ANY_RECORD)
        facts = blank.dtype, blank.bands, blank.nodata, blank.tags, place["crs"].to_wkt(), a, e
        tags, sidecar = _remembered(_Shared(repr((facts, layout)), blank, layout))
        tie, text = tags.get(_TIE_POINT), tags.get(_GDAL_METADATA)
        # GDAL moves the tie point of a raster whose pixels are points.
        if tie and tie.value == (0, 0, 0, *_ANY_ORIGIN, 0) and text and not sidecar:
            stated = text.as_bytes().replace(_ANY_RECORD.encode(), record.encode())
            own = {
                _TIE_POINT: tie._replace(value=(0.0, 0.0, 0.0, float(x), float(y), 0.0)),
                _GDAL_METADATA: text._replace(value=stated),
            }
            return Coded(tags | own, None)
    return _by_gdal(description, layout)


@lru_cache(8)
def _remembered(shared: _Shared) -> Coded:
    return _by_gdal(shared.description, shared.layout)


def _by_gdal(description: Description, layout: Mapping[str, Any]) -> Coded:
    with tempfile.TemporaryDirectory() as folder:
        path, sidecar = Path(folder, "a.tif"), Path(folder, "a.tif.aux.xml")
        with environment():
            description.write_template(path, **layout)
        with path.open("rb") as file:
            tags = next(tiff_directories.read(file))
        return Coded(tags, sidecar.read_bytes() if sidecar.exists() else None)
