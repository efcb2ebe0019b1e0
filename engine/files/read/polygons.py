"""The polygons of a GeoJSON file, on a raster's pixels."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rasterio import Affine, warp
from rasterio.crs import CRS
from rasterio.features import rasterize

from rs_engine.errors import InputError, reported_as
from rs_engine.pictures.placement import Placement
from rs_engine.pixels import Pixels

_STEPS_ACROSS = 64  # of a ring's extent: a straight edge bends in another CRS


@dataclass(frozen=True)
class Polygons:
    """Each is a list of rings, the outer one first, and each ring is (N, 2): x and y."""

    rings: list[list[Pixels]]

    @classmethod
    def read(cls, path: Path, crs: CRS, transform: Affine) -> "Polygons":
        """In the columns and rows of a raster."""
        with reported_as(InputError, f"cannot read {path} as GeoJSON"):
            content = json.loads(path.read_bytes())
            found = [[np.array(r, float)[:, :2] for r in rings] for rings in _polygons_in(content)]
            stated = (content.get("crs") or {}).get("properties", {}).get("name")
            own = CRS.from_user_input(stated or "OGC:CRS84")
        if not found:
            raise InputError(f"{path} holds no polygon: buffer points and lines first")
        if not stated and max(np.abs(rings[0][:, 1]).max() for rings in found) > 90:
            raise InputError(
                f"{path} names no CRS, and is not in longitude and latitude: save it in EPSG:4326"
            )
        a, b, c, d, e, f = (~transform)[:6]

        def on_pixels(ring: Pixels) -> Pixels:
            x, y = np.array(ring.T if own == crs else warp.transform(own, crs, *_denser(ring).T))
            return np.column_stack([a * x + b * y + c, d * x + e * y + f])

        with reported_as(InputError, f"{path} cannot be brought into the raster's CRS"):
            return cls([[on_pixels(ring) for ring in rings] for rings in found])

    @property
    def corners(self) -> Pixels:
        """(N, 2): the points of all outer rings."""
        return np.vstack([rings[0] for rings in self.rings])

    def cover(self, placement: Placement, left: int, top: int) -> Pixels:
        """Where the pixels' centres lie inside, for a placement counted from `left` and `top`."""
        xs, ys = placement.columns + left, placement.rows + top
        low, high = (xs[0], ys[0]), (xs[-1], ys[-1])
        shapes = [
            {"type": "Polygon", "coordinates": [ring.tolist() for ring in rings]}
            for rings in self.rings
            if (rings[0].min(0) < high).all() and (rings[0].max(0) > low).all()
        ]
        if not shapes:
            return np.zeros(placement.size, bool)
        transform = Affine(xs[1] - xs[0], 0, xs[0], 0, ys[1] - ys[0], ys[0])
        burnt: Pixels = rasterize(shapes, placement.size, transform=transform, dtype="uint8")
        return burnt.view(bool)


def _polygons_in(item: Any) -> Iterator[Any]:
    kind = item and item["type"]
    if kind == "Feature":
        yield from _polygons_in(item["geometry"])
    elif kind in ("FeatureCollection", "GeometryCollection"):
        for part in item.get("features") or item.get("geometries") or ():
            yield from _polygons_in(part)
    elif kind in ("Polygon", "MultiPolygon"):
        yield from filter(None, [item["coordinates"]] if kind == "Polygon" else item["coordinates"])


def _denser(ring: Pixels) -> Pixels:
    along = np.r_[0, np.cumsum(np.hypot(*np.diff(ring, axis=0).T))]
    places = np.union1d(along, np.linspace(0, along[-1], 4 * _STEPS_ACROSS))
    return np.column_stack([np.interp(places, along, axis) for axis in ring.T])
