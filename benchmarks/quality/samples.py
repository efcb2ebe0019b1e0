"""The parts of a user's imagery that are scored, at a cost that does not grow with its size."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import isqrt
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from rs_bench.pictures import pictures_in
from rs_engine.errors import InputError
from rs_engine.files.read.products import is_product
from rs_engine.files.read.scene import Scene, open_scene
from rs_engine.pictures.patterns import as_bytes
from rs_engine.pixels import Pixels

_log = logging.getLogger(__name__)

_MOST_PIXELS, _MOST_IN_ONE_FILE = 12 << 20, 4 << 20
_SIDES = (512, 256, 128, 64)  # of a sample: smaller ones are tried where there are gaps
_SMALLEST = 24
_ATTEMPTS = 8  # for each sample wanted: most of an orthomosaic's rectangle can be empty
_MOST_BANDS = 16
_COLOURS = {1: ["grey"], 3: ["red", "green", "blue"]}


@dataclass(frozen=True)
class Sample:
    """A piece of truth in its own dtype and units, with the visible bands first."""

    name: str
    pixels: Pixels
    bands: list[str]
    visible: int  # how many of the bands are
    black: Pixels  # for each band
    white: Pixels

    def levels(self, pixels: Pixels) -> Pixels:
        """Pixels in this sample's units, as floats for which black is 0 and white 255."""
        gain = 255 / (self.white - self.black)
        return np.asarray((pixels - self.black) * gain, np.float32)

    def units(self, levels: Pixels) -> Pixels:
        """Undoes `levels`, into the sample's own dtype."""
        return self.in_its_dtype(self.black + levels * ((self.white - self.black) / 255))

    def in_its_dtype(self, values: Pixels) -> Pixels:
        dtype = self.pixels.dtype
        if dtype.kind != "f":
            values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return values.astype(dtype)

    def shown(self, pixels: Pixels) -> Pixels:
        """The visible bands, in 8 bits."""
        return as_bytes(self.levels(pixels)[..., : self.visible] / 255)


def samples_of(data: str, multiple: int, *, whole: bool = False) -> list[Sample]:
    """Samples of a file or folder, with sides that are multiples. `whole` takes whole files."""
    path = Path(data)
    is_folder = path.is_dir() and not is_product(path)
    sources = [str(file) for file in pictures_in(path)] if is_folder else [data]
    share, samples = min(_MOST_IN_ONE_FILE, _MOST_PIXELS // len(sources)), []
    for source in sources:
        try:
            with open_scene(source) as scene:
                samples += _of_scene(scene, multiple, share, whole)
        except InputError as error:
            if whole or not is_folder:
                raise
            _log.warning("leaving out a file: %s", error)
    if not samples:
        raise InputError(f"{data} holds no image that can be scored")
    return samples


def _of_scene(scene: Scene, multiple: int, share: int, whole: bool) -> list[Sample]:
    if min(scene.height, scene.width) < _SMALLEST:
        raise InputError(f"{scene.name} is too small to score")
    order, visible = scene.roles.order()[:_MOST_BANDS], len(scene.visible)
    for side in [max(scene.height, scene.width)] if whole else _SIDES:
        side = side if whole else min(side, max(isqrt(share), _SIDES[-1]))
        wanted = max(1, share // side**2)
        windows = islice(_windows(scene, side, multiple), _ATTEMPTS * wanted)
        areas = ((window, scene.read(window)) for window in windows)
        if found := list(islice(((w, a.pixels) for w, a in areas if a.valid is None), wanted)):
            break
    else:
        raise InputError(f"{scene.name} has no part that is free of nodata, to score")
    names = [scene.raster.descriptions[scene.bands[i] - 1] for i in order[visible:]]
    bands = [
        name or f"band {scene.bands[i]}" for name, i in zip(names, order[visible:], strict=True)
    ]
    pieces = [np.ascontiguousarray(pixels[..., order]) for _, pixels in found]
    ends = _black_and_white(pieces, visible)
    return [
        Sample(
            f"{Path(scene.name).name} at {w.col_off},{w.row_off}",
            piece,
            _COLOURS[visible] + bands,
            visible,
            *ends,
        )
        for (w, _), piece in zip(found, pieces, strict=True)
    ]


def _windows(scene: Scene, side: int, multiple: int) -> Iterator[Window]:
    """The cells of a grid, in a seeded random order, without listing them."""
    height, width = (min(side, size) // multiple * multiple for size in (scene.height, scene.width))
    across = scene.width // width
    count = across * (scene.height // height)
    for cell in np.random.default_rng(0).choice(count, min(count, 1 << 14), replace=False):
        yield Window(int(cell % across * width), int(cell // across * height), width, height)


def _black_and_white(pieces: list[Pixels], visible: int) -> tuple[Pixels, Pixels]:
    """The visible bands share a range, and each other band has its own."""
    count = pieces[0].shape[2]
    if pieces[0].dtype == np.uint8:
        return np.zeros(count, np.float32), np.full(count, 255, np.float32)
    values = np.concatenate([piece[::2, ::2].reshape(-1, count) for piece in pieces])
    black, white = np.percentile(values.astype(float), [0.1, 99.9], axis=0)
    black[:visible], white[:visible] = black[:visible].min(), white[:visible].max()
    return black, np.where(white > black, white, black + 1)
