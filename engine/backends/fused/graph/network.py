"""A model as the kernels see it: steps that read and write planes."""

from dataclasses import dataclass
from fractions import Fraction
from math import lcm
from typing import Literal, NamedTuple, TypeAlias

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
    scale: Fraction
    quantum: float | None = None  # if it is INT8 and not FP16, what one level stands for
    is_input: bool = False  # it is the caller's image, rounded to FP16

    @property
    def itemsize(self) -> int:
        return 2 if self.quantum is None else 1

    @property
    def width(self) -> int:
        """The channels in memory. Those past `channels` hold zero."""
        return next(width for width in PLANE_WIDTHS if width >= self.channels)

    @property
    def bytes_per_input_pixel(self) -> Fraction:
        return self.itemsize * self.width * self.scale**2


class Addend(NamedTuple):
    plane: Plane
    gain: float
    repeats: bool = False  # its few channels, over and over, across all the output's


@dataclass(frozen=True)
class Conv:
    """One launch: outputs = leaky(conv(sources) + bias + before) + after.

    The arrays span the planes' padded widths, in real units. Each output takes all the channels,
    or else two take half each. Outputs that are larger than the sources are written at one
    `phase` of each block of pixels.

    The last one `draws`: each of its pixels is a block of the caller's with that side, row by row,
    and its output takes no room.
    """

    sources: tuple[Plane, ...]
    outputs: tuple[Plane, ...]
    weight: Floats  # (out, in, size, size), centred, with an odd size of at least 3
    bias: Floats
    slope: Floats | None = None
    before: tuple[Addend, ...] = ()
    after: tuple[Addend, ...] = ()
    phase: tuple[int, int] = (0, 0)
    quanta: Floats | None = None  # with INT8 sources: one level of each output's weights
    stride: int = 1
    repeats_edges: bool = False  # in place of zeros, as padding
    draws: int = 0
    absorbed: tuple[Plane, ...] = ()  # residuals that were moved into the centre tap

    @property
    def step(self) -> int:
        return self.outputs[0].scale * self.stride // self.sources[0].scale

    @property
    def is_plain(self) -> bool:
        """3x3 with zero padding and no stride, as nearly all of an upscaler's work is."""
        return self.weight.shape[-1] == 3 and self.stride == 1 and not self.repeats_edges

    @property
    def carries_picture(self) -> bool:
        """Whether its sums hold the picture itself, and not features or detail to add to it."""
        has_residual = not set(self.absorbed).isdisjoint(self.sources)
        is_narrow = min(plane.width for plane in self.sources) == PLANE_WIDTHS[0]
        is_enlarged = self.outputs[0].scale > 1 and not self.draws  # as in ESRGAN's tail
        return has_residual or is_narrow or is_enlarged or (bool(self.draws) and not self.addends)

    @property
    def addends(self) -> tuple[Addend, ...]:
        return self.before + self.after

    @property
    def planes(self) -> tuple[Plane, ...]:
        """Those that it needs in memory."""
        outputs = () if self.draws else self.outputs
        return (*self.sources, *(addend.plane for addend in self.addends), *outputs)


Operation: TypeAlias = Literal["Clip", "Log", "Sqrt", "Sigmoid", "Tanh", "Mul", "Div"]


@dataclass(frozen=True)
class Pointwise:
    """One launch, of one or two sources. A source of one channel applies to all."""

    operation: Operation
    sources: tuple[Plane, ...]
    output: Plane
    bounds: tuple[float, float]  # for Clip

    @property
    def planes(self) -> tuple[Plane, ...]:
        return (*self.sources, self.output)


@dataclass(frozen=True)
class MaxPool:
    """One launch. Windows start `padding` before each multiple of the stride."""

    source: Plane
    output: Plane
    size: int
    padding: int

    @property
    def planes(self) -> tuple[Plane, ...]:
        return self.source, self.output


@dataclass(frozen=True)
class WritePlanar:
    """One launch, which ends a planar model. Each source pixel is a block of the caller's."""

    source: Plane
    shuffle: int  # the block's side
    bands: slice  # those of the caller's plane that it fills

    @property
    def planes(self) -> tuple[Plane, ...]:
        return (self.source,)


Step: TypeAlias = Conv | Pointwise | MaxPool | WritePlanar


@dataclass(frozen=True)
class Network:
    image: Plane
    steps: tuple[Step, ...]
    int8_layers: int
    planar: tuple[slice, ...] = ()  # the bands of each of the caller's planes, if it has several

    @property
    def grain(self) -> int:
        """The side, in input pixels, of the least square that is whole pixels in every plane."""
        return lcm(1, *(plane.scale.denominator for step in self.steps for plane in step.planes))
