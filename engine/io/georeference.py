"""Restates where a raster lies on the ground, for a grid that is `scale` times finer."""

from typing import Any

from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.io import DatasetReader
from rasterio.rpc import RPC


def scaled_georeference(raster: DatasetReader, scale: int) -> dict[str, Any]:
    """The options that give a new dataset the same ground bounds."""
    options: dict[str, Any] = {"crs": raster.crs}
    points, points_crs = raster.gcps
    if not raster.transform.is_identity or raster.crs:
        a, b, x, d, e, y = raster.transform[:6]
        options["transform"] = Affine(a / scale, b / scale, x, d / scale, e / scale, y)
    elif points:
        options["crs"] = points_crs
        options["gcps"] = [
            GroundControlPoint(p.row * scale, p.col * scale, p.x, p.y, p.z, p.id, p.info)
            for p in points
        ]
    if raster.rpcs:
        terms = raster.rpcs.to_dict()
        for axis in ("line", "samp"):
            # RPCs count from the first pixel's centre, not its corner.
            terms[f"{axis}_off"] = (terms[f"{axis}_off"] + 0.5) * scale - 0.5
            terms[f"{axis}_scale"] *= scale
        options["rpcs"] = RPC(**terms)
    return options
