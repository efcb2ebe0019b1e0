"""Chooses a varied, seeded set of tiles from the user's imagery."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from rs_engine.config import DEFAULT_TILE_COUNT
from rs_engine.errors import InputError
from rs_engine.files.read.listing import images_in
from rs_engine.files.read.scene import open_scene
from rs_engine.graph.info import ModelInfo
from rs_engine.pictures.values import ValueRange
from rs_engine.pipeline.pipeline import band_groups
from rs_engine.pixels import Pixels

_log = logging.getLogger(__name__)

FEWEST_TILES = 16
_SIDE, _CLOUD_SIDE = 64, 256  # a cloud model looks much further
_KEPT_APART = 4  # one tile in this many
_REDUCTIONS = (1, 2, 4)  # the same ground as if flown higher
_ATTEMPTS = 20  # for each tile wanted: most of an orthomosaic's rectangle can be empty
_LEAST_CONTRAST = 1.0  # the standard deviation, in 8-bit levels
_MOST_FILL = 0.2  # the share of pure black or white, which is nodata that nobody declared


@dataclass(frozen=True)
class Tiles:
    """8-bit, in the model's bands. No two cover the same ground."""

    calibration: list[Pixels]
    kept_apart: list[Pixels]


def tile_size(info: ModelInfo) -> tuple[int, int]:
    side = _CLOUD_SIDE if info.task == "clouds" else _SIDE
    return info.fixed_size or (side, side)


def choose_from_each(sources: Sequence[Path], info: ModelInfo, count: int, seed: int) -> Tiles:
    """An equal share of `count` from each source."""
    share = max(FEWEST_TILES, count // len(sources))
    chosen = [choose_tiles(source, info, share, seed) for source in sources]
    return Tiles(
        [tile for tiles in chosen for tile in tiles.calibration],
        [tile for tiles in chosen for tile in tiles.kept_apart],
    )


def choose_tiles(
    source: Path, info: ModelInfo, count: int = DEFAULT_TILE_COUNT, seed: int = 0
) -> Tiles:
    """Up to `count` in all, from a folder of images or from one raster."""
    if not source.exists():
        raise InputError(f"{source} does not exist")
    random = np.random.default_rng(seed)
    paths = [source / name for name in images_in(source)] if source.is_dir() else [source]
    shuffled = (paths[i] for i in random.permutation(len(paths)))
    sizes = dict(islice(_readable(shuffled), 2 * count))
    height, width = tile_size(info)
    useful: dict[bytes, Pixels] = {}
    tried = 0
    # Tiles at several reductions need larger cells, so scarce imagery is taken as it is.
    for reductions in (_REDUCTIONS, _REDUCTIONS[:1]):
        useful, tried = {}, 0
        cell = (height * reductions[-1], width * reductions[-1])
        for path, *corner in _cells(sizes, cell, _ATTEMPTS * count, random):
            reduction = reductions[len(useful) % len(reductions)]
            size = np.array([height, width]) * reduction
            top, left = np.add(corner, random.integers(0, cell - size + 1))
            tile = _read(path, Window(left, top, size[1], size[0]), (height, width), info, random)
            tried += 1
            if tile is not None and _is_useful(tile):
                useful[tile.tobytes()] = tile
            if len(useful) == count:
                return _divided(list(useful.values()))
    if len(useful) < FEWEST_TILES:
        raise InputError(
            f"{source} gives {len(useful)} useful tiles of {width} x {height} "
            f"({tried - len(useful)} more were blank, nodata or repeats): give imagery for "
            f"at least {FEWEST_TILES}"
        )
    return _divided(list(useful.values()))


def _readable(paths: Iterator[Path]) -> Iterator[tuple[Path, tuple[int, int]]]:
    for path in paths:
        try:
            with open_scene(path) as scene:
                size = scene.height, scene.width
        except InputError as error:
            _log.warning("leaving out a file: %s", error)
        else:
            yield path, size


def _cells(
    sizes: dict[Path, tuple[int, int]],
    cell: tuple[int, int],
    most: int,
    random: np.random.Generator,
) -> Iterator[tuple[Path, int, int]]:
    """Random cells of all the images' grids, without listing them."""
    grids = [(path, size[0] // cell[0], size[1] // cell[1]) for path, size in sizes.items()]
    starts = np.cumsum([0, *(rows * columns for _, rows, columns in grids)])
    for number in random.choice(starts[-1], min(most, starts[-1]), replace=False):
        image = np.searchsorted(starts, number, side="right") - 1
        path, _, columns = grids[image]
        row, column = divmod(number - starts[image], columns)
        yield path, row * cell[0], column * cell[1]


def _read(
    path: Path, window: Window, size: tuple[int, int], info: ModelInfo, random: np.random.Generator
) -> Pixels | None:
    """A tile as the engine would show it to the network, or None if any of it is missing."""
    try:
        with open_scene(path) as scene:
            tile, valid = scene.read_bytes(
                window, size, _scene_range(path, path.stat().st_mtime_ns)
            )
    except InputError as error:
        _log.warning("leaving out a tile: %s", error)
        return None
    if not valid.all():
        return None
    groups = band_groups(tile, info.bands)[: 1 if info.task == "clouds" else None]
    return np.broadcast_to(groups[random.integers(len(groups))], (*size, info.bands)).copy()


@cache
def _scene_range(path: Path, _modified: int) -> ValueRange:
    with open_scene(path) as scene:
        return scene.value_range


def _is_useful(tile: Pixels) -> bool:
    fill = np.mean((tile == 0).all(axis=2) | (tile == 255).all(axis=2))
    return bool(fill <= _MOST_FILL and _contrast(tile) >= _LEAST_CONTRAST)


def _contrast(tile: Pixels) -> float:
    return float(tile.std(axis=(0, 1)).max())


def _divided(tiles: list[Pixels]) -> Tiles:
    """Splits tiles for calibration and the gate, so that both span the whole range of contrast."""
    ranked = sorted(tiles, key=_contrast)
    apart = [i % _KEPT_APART == _KEPT_APART // 2 for i in range(len(ranked))]
    return Tiles(
        [tile for tile, is_apart in zip(ranked, apart, strict=True) if not is_apart],
        [tile for tile, is_apart in zip(ranked, apart, strict=True) if is_apart],
    )
