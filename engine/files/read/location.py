"""Where a raster lies, including what GDAL leaves in sidecars and in geolocation arrays."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.io import DatasetReader
from rasterio.rpc import RPC
from rasterio.windows import Window

from rs_engine.errors import InputError, reported_as
from rs_engine.files.read.gdal import open_raster
from rs_engine.pixels import Pixels

_POINTS_A_SIDE = 32  # taken from geolocation arrays


@dataclass(frozen=True)
class Location:
    """A transform or control points, in `crs`, and any RPCs. A plain photo has none."""

    crs: CRS | None
    transform: Affine | None
    points: list[GroundControlPoint]
    rpcs: RPC | None

    def __bool__(self) -> bool:
        return bool(self.transform or self.points or self.rpcs)

    @classmethod
    def of(cls, raster: DatasetReader, path: Path | None) -> "Location":
        (points, points_crs), crs, rpcs = raster.gcps, raster.crs or None, raster.rpcs
        if not raster.transform.is_identity:
            return cls(crs or (path and _crs_beside(path)), raster.transform, [], rpcs)
        if points:
            return cls(points_crs or CRS(), None, points, rpcs)
        if "X_DATASET" in (arrays := raster.tags(ns="GEOLOCATION")):
            with reported_as(InputError, f"cannot read the geolocation of {path or 'the input'}"):
                crs = CRS.from_user_input(arrays.get("SRS") or "EPSG:4326")
                return cls(crs, None, _control_points(arrays, crs), rpcs)
        if path and not rpcs:
            _check_no_world_file(path)
        return cls(crs, raster.transform if crs and not rpcs else None, [], rpcs)


def _beside(path: Path, *suffixes: str) -> Path | None:
    names = (path.with_suffix(case) for end in suffixes for case in (end.lower(), end.upper()))
    return next(filter(os.path.isfile, names), None)


def _crs_beside(path: Path) -> CRS | None:
    if not (file := _beside(path, ".prj")):
        return None
    with reported_as(InputError, f"{file} is unreadable as a CRS, so mend or remove it"):
        return CRS.from_wkt(file.read_text("utf-8-sig", "replace").strip())


def _check_no_world_file(path: Path) -> None:
    """GDAL passes over one that it cannot read, and the output would lie nowhere."""
    kind = path.suffix
    if not (file := _beside(path, f".{kind[1:2]}{kind[-1:]}w", f"{kind or '.'}w", ".wld")):
        return
    try:
        a, d, b, e, *_ = terms = [float(term) for term in file.read_bytes().split()]
    except ValueError:
        terms = []
    if len(terms) < 6 or a * e == b * d:
        raise InputError(f"the world file {file} is unreadable: mend or remove it")


def _control_points(arrays: dict[str, str], crs: CRS) -> list[GroundControlPoint]:
    (columns, rows, xs), (_, _, ys) = (_sampled(arrays, axis) for axis in "XY")
    if len(xs) == len(ys) == 1:  # one list for each axis
        rows, (xs, ys) = _sampled(arrays, "Y")[0], np.meshgrid(xs, ys)
    if arrays.get("SWAP_XY", "NO").upper() in ("YES", "TRUE"):
        xs, ys = ys, xs
    known = np.isfinite(xs) & np.isfinite(ys)
    if crs.is_geographic and np.ptp(xs[known]) > 180 > np.ptp(xs[known] % 360):
        xs = xs % 360  # across the antimeridian
    centre = 0.5 * (arrays.get("GEOREFERENCING_CONVENTION") == "PIXEL_CENTER")
    across, down = (
        float(arrays[f"{axis}_OFFSET"]) + (at + centre) * float(arrays[f"{axis}_STEP"])
        for axis, at in (("PIXEL", columns), ("LINE", rows))
    )
    return [
        GroundControlPoint(down[y], across[x], xs[y, x], ys[y, x], 0.0, str(number))
        for number, (y, x) in enumerate(np.argwhere(known), 1)
    ]


def _sampled(arrays: dict[str, str], axis: str) -> tuple[Pixels, Pixels, Pixels]:
    """Some columns and rows of one array, and its values there."""
    with open_raster(arrays[f"{axis}_DATASET"]) as raster:
        band = int(arrays[f"{axis}_BAND"])
        rows, columns = (
            np.unique(np.linspace(0, side - 1, _POINTS_A_SIDE).round().astype(int))
            for side in raster.shape
        )
        lines = [raster.read(band, window=Window(0, y, raster.width, 1), masked=True) for y in rows]
        values = np.array([line[0, columns].astype(float).filled(np.nan) for line in lines])
        return columns, rows, values * raster.scales[band - 1] + raster.offsets[band - 1]
