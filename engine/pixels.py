"""The names that the whole runtime uses for arrays of pixels."""

from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

EXACT_WHITE = 255 / 256
"""With white here, every 8-bit level is exact in BF16. With white at 1 they are up to half out."""


class Shape(NamedTuple):
    """A batch of equal tiles, in input pixels."""

    batch: int
    height: int
    width: int

    @property
    def pixels(self) -> int:
        return self.batch * self.height * self.width

    def scaled(self, factor: int | Fraction) -> "Shape":
        return Shape(self.batch, int(self.height * factor), int(self.width * factor))


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
