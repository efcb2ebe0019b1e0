"""A model as the kernels see it: convolutions that read and write planes."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]

PLANE_WIDTHS = (16, 32, 64)


@dataclass(frozen=True, eq=False)
class Plane:
    """A tensor of (batch, height, width, `self.width`), `scale` times the input's size.

    Wider tensors and concatenations are lists of planes, so a concatenation moves no data.
    """

    channels: int
    scale: int
    quantum: float | None = None  # if it is INT8 and not FP16, what one level stands for

    @property
    def itemsize(self) -> int:
        return 2 if self.quantum is None else 1

    @property
    def width(self) -> int:
        """The channels in memory. Those past `channels` hold zero."""
        return next(width for width in PLANE_WIDTHS if width >= self.channels)

    @property
    def bytes_per_input_pixel(self) -> int:
        return self.itemsize * self.width * self.scale**2


class Addend(NamedTuple):
    plane: Plane
    gain: float


@dataclass(frozen=True)
class Conv:
    """One launch: outputs = leaky(conv3x3(sources) + bias + before) + after.

    The arrays span the planes' padded widths, in real units. Each output takes all the channels,
    or else two take half each. Outputs that are larger than the sources are written at one
    `phase` of each block of pixels.
    """

    sources: tuple[Plane, ...]
    outputs: tuple[Plane, ...]
    weight: Floats  # (out, in, 3, 3)
    bias: Floats
    slope: Floats | None = None
    before: tuple[Addend, ...] = ()
    after: tuple[Addend, ...] = ()
    phase: tuple[int, int] = (0, 0)
    quanta: Floats | None = None  # with INT8 sources: one level of each output's weights

    @property
    def step(self) -> int:
        return self.outputs[0].scale // self.sources[0].scale

    @property
    def addends(self) -> tuple[Addend, ...]:
        return self.before + self.after

    @property
    def planes(self) -> tuple[Plane, ...]:
        return (*self.sources, *(addend.plane for addend in self.addends), *self.outputs)


@dataclass(frozen=True)
class Network:
    """Each pixel of `result` holds a `shuffle` x `shuffle` block of output pixels, row by row."""

    image: Plane
    convs: tuple[Conv, ...]
    result: Plane
    shuffle: int
    int8_layers: int
