"""Restates where a raster lies on the ground, for a window of it on a finer grid."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.windows import Window

from rs_engine.files.read.location import Location
from rs_engine.pictures.placement import Placement

SLACK = 1e-6  # of a pixel: map coordinates that should meet differ by rounding


@dataclass(frozen=True)
class Grid:
    """The output's pixels: an area of the input's, with `scale` of them across each."""

    left: float
    top: float
    width: float
    height: float
    scale: float
    scale_down: float  # another, only where the input's pixels are not square

    @property
    def output_size(self) -> tuple[int, int]:
        """Height and width. The last row and column may reach past the area."""
        sides = self.height * self.scale_down, self.width * self.scale
        height, width = (max(1, math.ceil(side - 10 * SLACK)) for side in sides)
        return height, width

    @property
    def window(self) -> Window:
        """The input's pixels that the area touches."""
        left, top = math.floor(self.left), math.floor(self.top)
        ends = self.left + self.width, self.top + self.height
        right, bottom = (math.ceil(end - SLACK) for end in ends)
        return Window(left, top, right - left, bottom - top)

    def source_of(
        self, rows: slice, columns: slice, height: int, width: int
    ) -> tuple[tuple[slice, slice], Placement]:
        """The part of a `height` x `width` input under some of these pixels, and how they lie."""
        parts, edges = [], []
        axes = (rows, self.top, self.scale_down, height), (columns, self.left, self.scale, width)
        for wanted, origin, scale, length in axes:
            at = origin + np.arange(wanted.start, wanted.stop + 1) / scale
            first, end = math.floor(at[0] + SLACK), math.ceil(at[-1] - SLACK)
            if scale % 1:  # the most that it can be, so that blocks share one shape
                end = first + math.ceil(at[-1] - at[0] - SLACK) + 1
            first = max(0, min(first, length - (end - first if scale % 1 else 1)))
            parts.append(slice(first, min(end, length)))
            edges.append(at - first)
        return (parts[0], parts[1]), Placement(*edges)

    def column(self, x: float) -> float:
        return (x - self.left) * self.scale

    def row(self, y: float) -> float:
        return (y - self.top) * self.scale_down


def georeference_on(grid: Grid, location: Location) -> dict[str, Any]:
    """The options that put each point of a new dataset where it was. None are for a plain photo."""
    options: dict[str, Any] = {} if location.crs is None else {"crs": location.crs}
    if location.transform:
        a, b, x, d, e, y = location.transform[:6]
        x, y = x + a * grid.left + b * grid.top, y + d * grid.left + e * grid.top
        across, down = grid.scale, grid.scale_down
        options["transform"] = Affine(a / across, b / down, x, d / across, e / down, y)
    elif location.points:
        options["gcps"] = [
            GroundControlPoint(grid.row(p.row), grid.column(p.col), p.x, p.y, p.z, p.id, p.info)
            for p in location.points
        ]
    if location.rpcs:
        terms = location.rpcs.to_dict()
        axes = ("line", grid.row, grid.scale_down), ("samp", grid.column, grid.scale)
        for axis, moved, scale in axes:
            # RPCs count from the first pixel's centre, not its corner.
            terms[f"{axis}_off"] = moved(terms[f"{axis}_off"] + 0.5) - 0.5
            terms[f"{axis}_scale"] *= scale
        options["rpcs"] = RPC(**terms)
    return options
