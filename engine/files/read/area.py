"""Pixels with their gaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rs_engine.pictures.gaps import merged
from rs_engine.pixels import Pixels


@dataclass(frozen=True)
class Area:
    """Part of a scene. All are (H, W, bands)."""

    pixels: Pixels  # without alpha
    valid: Pixels | None  # in one band, or in one for each; None if all is
    alpha: Pixels | None

    def __getitem__(self, part: tuple[slice, slice]) -> "Area":
        valid, alpha = (None if x is None else x[part] for x in (self.valid, self.alpha))
        return Area(self.pixels[part], None if valid is None or valid.all() else valid, alpha)

    @cached_property
    def footprint(self) -> Pixels:
        """(H, W): where any band is valid."""
        if self.valid is None:
            return np.ones(self.pixels.shape[:2], bool)
        return np.asarray(np.logical_or.reduce(np.moveaxis(self.valid, 2, 0)))

    def bands(self, places: Sequence[int]) -> "Area":
        """Only these, in this order."""
        if list(places) == list(range(self.pixels.shape[2])):
            return self
        valid = self.valid
        if valid is not None and valid.shape[2] > 1:
            valid = merged(valid[..., places])
        return Area(self.pixels[..., places], valid, self.alpha)[:, :]

    @classmethod
    def pooled(cls, areas: Sequence["Area"]) -> "Area":
        """All their pixels, in one row."""
        count = areas[0].pixels.shape[2]
        pixels = [area.pixels.reshape(1, -1, count) for area in areas]
        valid = [
            np.broadcast_to(True if a.valid is None else a.valid, a.pixels.shape).reshape(p.shape)
            for a, p in zip(areas, pixels, strict=True)
        ]
        return cls(np.hstack(pixels), np.hstack(valid), None)[:, :]
