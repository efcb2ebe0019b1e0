"""A picture whose bands lie in several arrays, which the pipeline tiles as if they were one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rs_engine.graph.info import ModelInfo
from rs_engine.graph.planar import planes_of
from rs_engine.pixels import DType, Pixels


@dataclass(frozen=True)
class Planes:
    """Views, on the host or a GPU, of one height and width. Each is (height, width, bands)."""

    arrays: Sequence[Any]

    @classmethod
    def of(cls, picture: Any, info: ModelInfo) -> "Planes":
        """A picture, or a view of one, as the planes that the model's plans keep."""
        if isinstance(picture, Planes):
            return picture
        return cls([picture[..., bands] for bands in planes_of(info)] or [picture])

    @classmethod
    def in_plan(cls, tile: Pixels, info: ModelInfo) -> "Planes":
        """The planes of one tile of a plan's contiguous input or result."""
        height, width, _ = tile.shape
        rows = tile.reshape(-1, height * width)
        parts = planes_of(info) or [slice(None)]
        return cls([rows[bands].reshape(height, width, -1) for bands in parts])

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.arrays[0].shape[:2], sum(array.shape[2] for array in self.arrays)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.arrays[0].dtype
        return dtype

    def __getitem__(self, part: tuple[slice, slice]) -> "Planes":
        return Planes([array[part] for array in self.arrays])

    def __setitem__(self, _: slice, picture: Any) -> None:
        """Fills all of it, from planes like its own or from an interleaved picture."""
        if not isinstance(picture, Planes):
            ends = np.cumsum([array.shape[2] for array in self.arrays[:-1]], dtype=int)
            picture = Planes(np.split(picture, ends, axis=2))
        for array, source in zip(self.arrays, picture.arrays, strict=True):
            array[:] = source

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Pixels:
        return np.concatenate(self.arrays, axis=2, dtype=dtype)


def stage(sources: Sequence[Any], batch: Pixels, info: ModelInfo) -> None:
    """Copies tiles into a plan's input."""
    for tile, source in zip(batch, sources, strict=True):
        Planes.in_plan(tile, info)[:] = Planes.of(source, info)


def unstaged(batch: Pixels, info: ModelInfo) -> Pixels:
    """An interleaved copy of a plan's input."""
    return np.stack([np.asarray(Planes.in_plan(tile, info)) for tile in batch])
