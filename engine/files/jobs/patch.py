"""A block's input, as it travels from the thread that reads it to those that finish it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rs_engine.files.read.area import Area
from rs_engine.pictures import gaps
from rs_engine.pictures.placement import Placement
from rs_engine.pipeline.tiling import Span
from rs_engine.pixels import Pixels


@dataclass(frozen=True)
class Patch:
    """A block with its surroundings."""

    area: Area
    rows: Span  # within the area
    columns: Span
    placement: Placement  # of the block's output, on the pixels that are kept
    collar: Pixels | None = None  # (H, W), as the area
    inside: Pixels | None = None  # of the output: where it lies within the clip, if not everywhere

    @property
    def keep(self) -> tuple[slice, slice]:
        return self.rows.keep, self.columns.keep

    @cached_property
    def wanted(self) -> Pixels:
        """(H, W), as the area: the pixels whose result the output may show."""
        wanted = np.zeros(self.area.pixels.shape[:2], bool)
        if self.inside is None:
            wanted[self.keep] = True
        elif self.inside.any():
            # Grown, since an output pixel may reach past the one under its centre.
            within = self.placement.touched(self.inside, *wanted[self.keep].shape)
            wanted[self.keep] = gaps.dilated(within)
        return wanted


def filled(area: Area, hidden: Pixels | None = None) -> Pixels:
    """Its pixels, with the ground grown into its gaps and into what is `hidden`."""
    valid = area.valid
    if hidden is not None:
        valid = ~hidden[..., None] if valid is None else valid & ~hidden[..., None]
    return area.pixels if valid is None else gaps.filled(area.pixels, valid)
