"""Pixels with their gaps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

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

    def values(self) -> Pixels:
        """The valid ones, in one row."""
        valid = np.broadcast_to(True if self.valid is None else self.valid, self.pixels.shape)
        return np.asarray(self.pixels[valid])
