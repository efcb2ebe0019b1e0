"""Which part of a scene a job covers, and on what grid."""

import math
from pathlib import Path

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.warp import transform_bounds

from rs_engine.config import FileOptions
from rs_engine.errors import InputError, reported_as
from rs_engine.files.metadata.georeference import SLACK, Grid
from rs_engine.files.read.polygons import Polygons
from rs_engine.files.read.scene import Scene
from rs_engine.pipeline.frames import region_of
from rs_engine.pixels import Pixels


def polygons_for(scene: Scene, options: FileOptions) -> Polygons | None:
    if options.clip is None:
        return None
    return Polygons.read(Path(options.clip), _crs(scene, "--clip"), _transform(scene, "--clip"))


def grid_for(scene: Scene, options: FileOptions, clip: Polygons | None, most: int) -> Grid:
    """`most` is the model's scale. The area grows to whole input pixels, but for `resolution`."""
    rows, columns = region_of(options.window, scene.height, scene.width, scene.name)
    low, high = np.array([[columns.start, rows.start], [columns.stop, rows.stop]], float)
    for corners in (_corners_of_bounds(scene, options), clip.corners if clip else None):
        if corners is not None:
            low, high = np.maximum(low, corners.min(0)), np.minimum(high, corners.max(0))
    if not (high - low > SLACK).all():
        raise InputError(
            f"the area lies outside {scene.name}, whose bounds are "
            f"{','.join(f'{edge:.10g}' for edge in scene.raster.bounds)} in "
            f"{scene.location.crs or 'its own units'}: see --bounds-crs"
        )
    across, down = _scales(scene, options, most)
    if options.keep_means and (across != down or across % 1):
        raise InputError(f"--keep-means needs a whole scale, and this is {across:g}")
    if options.resolution is None or options.keep_means:
        low, high = np.floor(low + SLACK), np.ceil(high - SLACK)
    (left, top), (width, height) = map(_whole_if_near, low), map(_whole_if_near, high - low)
    return Grid(left, top, width, height, across, down)


def _scales(scene: Scene, options: FileOptions, most: int) -> tuple[float, float]:
    """Across and down."""
    if options.resolution is None:
        if (
            not 1
            <= (scale := most if options.output_scale is None else options.output_scale)
            <= most
        ):
            raise InputError(f"the output scale is from 1 to {most} with this model, not {scale:g}")
        return (_whole_if_near(scale),) * 2
    a, b, _, d, e, _ = _transform(scene, "--resolution")[:6]
    sizes = math.hypot(a, d), math.hypot(b, e)
    finest, coarsest = max(sizes) / most, min(sizes)
    if not finest * (1 - SLACK) <= options.resolution <= coarsest * (1 + SLACK):
        raise InputError(
            f"the resolution for {scene.name} is from {finest:.9g} to {coarsest:.9g} with this "
            f"model, in the raster's own units, and not {options.resolution:g}"
        )
    across, down = (_whole_if_near(size / options.resolution) for size in sizes)
    return across, down


def _corners_of_bounds(scene: Scene, options: FileOptions) -> Pixels | None:
    """(4, 2), in columns and rows."""
    if (bounds := options.bounds) is None:
        return None
    to_pixels = ~_transform(scene, "--bounds")
    if options.bounds_crs:
        with reported_as(InputError, f"cannot convert the bounds from {options.bounds_crs}"):
            given = CRS.from_user_input(options.bounds_crs)
            bounds = transform_bounds(given, _crs(scene, "--bounds-crs"), *bounds)
    west, south, east, north = bounds
    corners = np.array([(x, y, 1) for x in (west, east) for y in (south, north)])
    return np.asarray(corners @ np.reshape(to_pixels[:6], (2, 3)).T)


def _transform(scene: Scene, option: str) -> Affine:
    if scene.location.transform is None:
        raise InputError(f"{option} needs a raster on a map grid, and {scene.name} has none")
    return scene.location.transform


def _crs(scene: Scene, option: str) -> CRS:
    if not scene.location.crs:
        raise InputError(f"{option} needs a raster with a CRS, and {scene.name} has none")
    return scene.location.crs


def _whole_if_near(value: float) -> float:
    return round(value) if abs(value - round(value)) < SLACK else float(value)
