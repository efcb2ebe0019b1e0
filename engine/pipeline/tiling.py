"""Tile geometry. Halos are cropped, never blended, so a tile's pixels equal the whole frame's."""

from itertools import product
from math import lcm
from typing import NamedTuple

import numpy as np

from rs_engine.graph.info import ModelInfo
from rs_engine.pixels import Pixels, Shape, round_up

_NARROWING_STEP = 16  # each new shape costs a backend some setting up


class Span(NamedTuple):
    """Along one axis: the pixels that a tile reads, and those whose result it supplies."""

    read: slice
    keep: slice

    def target(self, scale: int, origin: int = 0) -> slice:
        """Where the kept pixels go in a result that starts at `origin`."""
        return slice((self.keep.start - origin) * scale, (self.keep.stop - origin) * scale)

    def crop(self, scale: int) -> slice:
        """Where they lie in the tile's own output."""
        return self.target(scale, self.read.start)

    def read_after(self, margin: int) -> slice:
        """The pixels to read, in a frame that has been given a margin before them."""
        return slice(self.read.start + margin, self.read.stop + margin)

    def from_origin(self) -> "Span":
        """The same, counted from the first pixel read."""
        return Span(slice(0, self.read.stop - self.read.start), self.crop(1))


def spans(
    length: int, tile: int, halo: int, multiple: int = 1, *, fixed: bool = False
) -> list[Span]:
    """The fewest equal tiles that cover `length`, each as small as it can be unless `fixed`.

    The last one shifts inward. Reads pass `length` only to reach `multiple`, or a fixed tile.
    """
    padded = round_up(length, multiple)
    count = 1 if padded <= tile else -(-(padded - 2 * halo) // (tile - 2 * halo))
    size = tile if fixed else round_up(-(-(padded + 2 * halo * (count - 1)) // count), multiple)
    stride = size - 2 * halo
    starts = [max(0, min(i * stride, padded - size)) for i in range(count)]
    cuts = [0, *(i * stride + halo for i in range(1, count)), length]
    return [
        Span(slice(start, start + size), slice(cuts[i], cuts[i + 1]))
        for i, start in enumerate(starts)
    ]


def grid(
    height: int, width: int, largest: Shape, info: ModelInfo, region: tuple[slice, slice]
) -> list[tuple[Span, Span]]:
    """The rows and columns of each tile that a region of a frame needs."""
    axes = zip(region, (height, width), largest[1:], strict=True)
    along = _windows_of if info.window_overlap else _spans_of
    rows, columns = (along(*axis, info) for axis in axes)
    return list(product(rows, columns))


def context(info: ModelInfo) -> tuple[int, int]:
    """The halo and the multiple with which part of a frame comes out as it would in the whole."""
    if info.window_overlap and info.fixed_size:
        return max(info.fixed_size), lcm(*(_stride(side, info) for side in info.fixed_size))
    return info.halo, info.size_multiple


def _windows_of(keep: slice, _: int, window: int, info: ModelInfo) -> list[Span]:
    """Such a model may look at all of its window, so the windows must not move with the region.

    The first starts one overlap before the frame, and neighbours part in the middle of theirs.
    """
    stride, before = _stride(window, info), int(window * info.window_overlap)
    lead = before - (window - stride) // 2  # of the first window's kept pixels
    return [
        Span(
            slice(at - before, at - before + window),
            slice(max(at - lead, keep.start), min(at - lead + stride, keep.stop)),
        )
        for at in range((keep.start + lead) // stride * stride, keep.stop + lead, stride)
    ]


def _stride(window: int, info: ModelInfo) -> int:
    return max(1, int(window * (1 - info.window_overlap)))


def _spans_of(keep: slice, length: int, tile: int, info: ModelInfo) -> list[Span]:
    """A region reads as much at the frame's edge as inside, so one that moves keeps its plan."""
    halo, multiple = info.halo, info.size_multiple
    padded = round_up(length, multiple)
    size = round_up(keep.stop - keep.start + 2 * halo + multiple - 1, multiple)
    size = min(padded, max(size, tile if info.fixed_size else 0))
    start = min(max(0, keep.start - halo) // multiple * multiple, padded - size)
    found = []
    for read, kept in spans(size, tile, halo, multiple, fixed=bool(info.fixed_size)):
        first, end = max(start + kept.start, keep.start), min(start + kept.stop, keep.stop)
        if first < end:
            found.append(Span(slice(start + read.start, start + read.stop), slice(first, end)))
    return found


def around(keep: slice, halo: int, multiple: int, length: int) -> Span:
    """What must be read for `keep` to come out as it would from the whole of `length`."""
    start = max(0, keep.start - halo) // multiple * multiple
    return Span(slice(start, min(length, round_up(keep.stop + halo, multiple))), keep)


def narrowed(span: Span, needed: Pixels, info: ModelInfo) -> Span:
    """To the first and last row with a true value. `needed` has one for each pixel kept."""
    if info.fixed_size:
        return span
    (first, last), origin = np.flatnonzero(needed.any(axis=1))[[0, -1]].tolist(), span.read.start
    offset = span.keep.start - origin
    step = lcm(_NARROWING_STEP, info.size_multiple)
    read, keep = around(
        slice(offset + first, offset + last + 1), info.halo, step, span.read.stop - origin
    )
    return Span(*(slice(part.start + origin, part.stop + origin) for part in (read, keep)))
