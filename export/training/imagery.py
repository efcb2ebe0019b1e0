"""The user's images as a source of random patches, with some ground kept apart for validation."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from rs_engine.errors import InputError
from rs_engine.files.read.labels import MaskFiles
from rs_engine.files.read.listing import images_in
from rs_engine.files.read.scene import open_scene
from rs_engine.pictures.clouds import CLEAR
from rs_engine.pixels import Pixels

_log = logging.getLogger(__name__)

_SMALLEST_CELL = 256
_KEPT_APART, _MOST_KEPT_APART = 0.05, 256  # of the cells
_MOST_BYTES_HELD = 2 << 30  # the images beyond are read a patch at a time
_READING_OVERHEAD = 8  # a deep image passes through floats on its way to 8 bits
_ATTEMPTS = 2000  # for one patch: most of an orthomosaic's rectangle can be empty
_OVERVIEW = (256, 256)


@dataclass(frozen=True)
class Patch:
    pixels: Pixels  # 8-bit
    labels: Pixels | None
    overview: Pixels  # a sample of the whole image's pixels, as rows
    ground_level: float  # the whole image's median, leaving out labelled clouds and shadows


class _Image:
    """One image, cut into a grid of cells."""

    def __init__(self, path: Path, mask: MaskFiles | None, room: int, rgb: bool) -> None:
        self.path, self._mask = path, mask
        with open_scene(path) as scene:
            self._bands = [0, 1, 2] if len(scene.visible) == 3 else [0, 0, 0]
            self._rgb, self._range = rgb, scene.value_range
            self.size = np.array([scene.height, scene.width])
            pixels, valid = scene.read_bytes(size=tuple(np.minimum(self.size, _OVERVIEW)))
        self.grid = np.ones(2, int)
        self.overview = self._chosen(pixels)[valid][::13].copy()
        needed = int(self.size.prod()) * (pixels.shape[2] + 2)
        self.bytes_held = needed if needed <= room // _READING_OVERHEAD else 0
        self._held = self._from_disk(None) if self.bytes_held else None
        ground = self.overview
        if self._held and (labels := self._held[2]) is not None and (labels == CLEAR).any():
            ground = self._held[0][labels == CLEAR][::13]
        self._ground_level = float(np.median(ground)) if ground.size else 0.0

    def read(self, corner: Pixels, side: int) -> Patch | None:
        """A square patch, or None if any of it is missing."""
        top, left = corner
        if self._held is None:
            pixels, valid, labels = self._from_disk(Window(left, top, side, side))
        else:
            (pixels, valid, labels), area = self._held, np.s_[top : top + side, left : left + side]
            pixels, valid = pixels[area], valid[area]
            labels = None if labels is None else labels[area]
        return Patch(pixels, labels, self.overview, self._ground_level) if valid.all() else None

    def bounds(self, cell: int) -> tuple[Pixels, Pixels]:
        place = np.array(divmod(cell, self.grid[1]))
        return place * self.size // self.grid, (place + 1) * self.size // self.grid

    def _chosen(self, pixels: Pixels) -> Pixels:
        return pixels.take(self._bands, axis=2) if self._rgb else pixels

    def _from_disk(self, window: Window | None) -> tuple[Pixels, Pixels, Pixels | None]:
        with open_scene(self.path) as scene:
            pixels, valid = scene.read_bytes(window, value_range=self._range)
        pixels = self._chosen(pixels)
        if self._mask is None:
            return pixels, valid, None
        labels, labelled = self._mask.read((scene.height, scene.width), window)
        return pixels, valid & labelled, labels


class Imagery:
    """One source of patches of `side` pixels or, where its images allow, up to `widest`.

    `rgb` keeps only the visible bands. `sources` is how many of these share the memory.
    """

    def __init__(
        self,
        files: Mapping[Path, MaskFiles | None],
        side: int,
        *,
        widest: int = 0,
        rgb: bool = False,
        sources: int = 1,
    ) -> None:
        self._images: list[_Image] = []
        room, small = _MOST_BYTES_HELD // sources, 0
        for path, mask in files.items():
            try:
                image = _Image(path, mask, room, rgb)
            except InputError as error:
                if mask or len(files) == 1:
                    raise
                _log.warning("leaving out a file: %s", error)
                continue
            if image.size.min() < side:
                small += 1
            elif len(image.overview):
                self._images.append(image)
                room -= image.bytes_held
        if small:
            _log.warning("leaving out %d images smaller than a patch of %d px", small, side)
        parts = 2 if len(self._images) == 1 else 1  # to train on, and to validate on
        fitting = [int(image.size.min()) // parts for image in self._images]
        self.largest_side = max(side, min([widest, *fitting]))
        for image in self._images:
            image.grid = np.maximum(image.size // max(self.largest_side, _SMALLEST_CELL), 1)
        self._starts = np.cumsum([0, *(image.grid.prod() for image in self._images)])
        self._apart = self._choose_cells_to_keep_apart(side)
        if not 0 < len(self._apart) < self._starts[-1]:
            raise InputError(
                "there is too little imagery to train on one part and validate on another: give "
                f"two images of {side} x {side} valid pixels, or a large one, or a smaller --patch"
            )
        self._apart_bounds: dict[_Image, list[tuple[Pixels, Pixels]]] = {}
        for image, *bounds in map(self._locate, self._apart):
            self._apart_bounds.setdefault(image, []).append((bounds[0], bounds[1]))

    def patch(self, side: int, random: np.random.Generator, *, validation: bool) -> Patch:
        """A random patch. No training patch shares a pixel with a validation patch."""
        for _ in range(_ATTEMPTS):
            if validation:
                image, first, end = self._locate(random.choice(self._apart))
                corner = random.integers(first, end - side + 1)
            else:
                image, first, end = self._locate(random.integers(self._starts[-1]))
                corner = random.integers(first, np.maximum(end - side, first) + 1)
                if (image.grid > 1).any():  # across the cells' borders too
                    corner = (random.integers(first, end) - side // 2).clip(0, image.size - side)
                if any(
                    (corner < stop).all() and (corner + side > start).all()
                    for start, stop in self._apart_bounds.get(image, ())
                ):
                    continue
            if patch := image.read(corner, side):
                return patch
        raise InputError(f"hardly any patch of {side} px is free of nodata: use a smaller --patch")

    def _locate(self, cell: int | np.integer) -> tuple[_Image, Pixels, Pixels]:
        number = np.searchsorted(self._starts, cell, side="right") - 1
        image = self._images[number]
        return image, *image.bounds(cell - self._starts[number])

    def _choose_cells_to_keep_apart(self, side: int) -> list[int]:
        """The validation cells: the same for every seed, so that runs can be compared."""
        cells = int(self._starts[-1])
        wanted, chosen = min(_MOST_KEPT_APART, max(1, round(cells * _KEPT_APART))), []
        for cell in np.random.default_rng(0).choice(cells, min(cells, _ATTEMPTS), replace=False):
            image, first, end = self._locate(cell)
            if image.read((first + end - side) // 2, side):
                chosen.append(int(cell))
            if len(chosen) == wanted:
                break
        return chosen


def images_at(source: Path, leave_out: Path | None = None) -> list[Path]:
    """One raster, or all in a folder."""
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if source.is_file():
        return [source]
    found = [source / name for name in images_in(source, leave_out and leave_out.resolve())]
    if not found:
        raise InputError(f"{source} holds no images")
    return found
