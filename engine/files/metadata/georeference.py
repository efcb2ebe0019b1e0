"""Restates where a raster lies on the ground, for a window of it on a finer grid."""

from dataclasses import dataclass
from typing import Any

from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.io import DatasetReader
from rasterio.rpc import RPC


@dataclass(frozen=True)
class Grid:
    """The output's pixels: a window of the input's, each cut into `scale` x `scale`."""

    left: int
    top: int
    width: int
    height: int
    scale: int

    @property
    def output_size(self) -> tuple[int, int]:
        """Height and width."""
        return self.height * self.scale, self.width * self.scale

    def column(self, x: float) -> float:
        return (x - self.left) * self.scale

    def row(self, y: float) -> float:
        return (y - self.top) * self.scale


def georeference_on(grid: Grid, raster: DatasetReader) -> dict[str, Any]:
    """The options that put each point of a new dataset where it was. None are for a plain photo."""
    options: dict[str, Any] = {"crs": raster.crs} if raster.crs else {}
    points, points_crs = raster.gcps
    if not raster.transform.is_identity or (raster.crs and not points and not raster.rpcs):
        a, b, x, d, e, y = raster.transform[:6]
        x, y = x + a * grid.left + b * grid.top, y + d * grid.left + e * grid.top
        scale = grid.scale
        options["transform"] = Affine(a / scale, b / scale, x, d / scale, e / scale, y)
    elif points:
        options["crs"] = points_crs or CRS()
        options["gcps"] = [
            GroundControlPoint(grid.row(p.row), grid.column(p.col), p.x, p.y, p.z, p.id, p.info)
            for p in points
        ]
    if raster.rpcs:
        terms = raster.rpcs.to_dict()
        for axis, moved in (("line", grid.row), ("samp", grid.column)):
            # RPCs count from the first pixel's centre, not its corner.
            terms[f"{axis}_off"] = moved(terms[f"{axis}_off"] + 0.5) - 0.5
            terms[f"{axis}_scale"] *= grid.scale
        options["rpcs"] = RPC(**terms)
    return options
