"""Cuts a scene into blocks, of a size that memory and the output's format allow."""

from collections.abc import Iterator
from math import lcm
from typing import NamedTuple

import numpy as np

from rs_engine.files.metadata.georeference import Grid
from rs_engine.files.read.scene import Scene
from rs_engine.files.write.contract import Format
from rs_engine.pipeline.pipeline import Pipeline
from rs_engine.pipeline.runners.host import HostRunner
from rs_engine.pixels import round_up

_BLOCK_SIDES = (2048, 1024, 512, 256, 128, 64)  # input pixels
_BLOCK_BYTES = 64 << 20  # of the network's result
_MOST_CACHE_BYTES = 480 << 20  # of strips that GDAL keeps decoded


class Block(NamedTuple):
    """Some of the output's pixels."""

    rows: slice
    columns: slice


def block_size(scene: Scene, pipeline: Pipeline, grid: Grid, output: Format) -> tuple[int, int]:
    """A block's height and width, in output pixels."""
    info, scale = pipeline.info, min(grid.scale, grid.scale_down)
    depth = len(scene.bands) * (1 if scene.dtype == np.uint8 else 4) * info.scale**2
    affordable = _BLOCK_BYTES // depth
    # At a whole scale no input pixel is split between blocks, so its mean can be kept.
    multiple = lcm(output.multiple, 1 if scale % 1 else int(scale))
    if output.in_strips:
        rows = int(min(affordable // grid.width, _BLOCK_SIDES[1]) * grid.scale_down)
        return max(multiple, rows - rows % multiple), grid.output_size[1]
    # A CPU takes minutes over a large block, all of which a kill would lose.
    on_cpu = isinstance(pipeline.runner, HostRunner) and info.task != "clouds"
    longest = 512 if on_cpu else _BLOCK_SIDES[0]
    side = next((s for s in _BLOCK_SIDES if s <= longest and s**2 <= affordable), _BLOCK_SIDES[-1])
    # A power of two, where the scale allows, lets a block make more of the overviews itself.
    times = 1 << (int(scale) - 1).bit_length() if scale % 1 else int(scale)
    rows = side = round_up(side * times, multiple)
    while (
        rows % (2 * multiple) == 0
        and cache_bytes(scene, int(rows / scale) + 2 * info.halo) == _MOST_CACHE_BYTES
    ):
        rows //= 2
    return rows, side


def cut(length: int, size: int) -> Iterator[slice]:
    return (slice(at, min(at + size, length)) for at in range(0, length, size))


def cache_bytes(scene: Scene, rows: int) -> int:
    """The room that GDAL needs to keep a row of blocks decoded, if the file is in strips."""
    strip_rows, strip_width = scene.raster.block_shapes[0]
    in_strips = strip_width >= scene.width or scene.raster.driver == "VRT"
    row = scene.width * (scene.raster.count + 1) * scene.dtype.itemsize
    return int(min(_MOST_CACHE_BYTES, in_strips * row * (rows + 2 * strip_rows)))
