"""The names that the whole runtime uses for arrays of pixels."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


class Shape(NamedTuple):
    """A batch of equal tiles, in input pixels."""

    batch: int
    height: int
    width: int

    @property
    def pixels(self) -> int:
        return self.batch * self.height * self.width

    def scaled(self, factor: int) -> "Shape":
        return Shape(self.batch, self.height * factor, self.width * factor)
