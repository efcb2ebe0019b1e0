"""Where an output's pixels lie on its input's, and the values that they take from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import iadd, ior

import numpy as np

from rs_engine.pictures.resample import strips, whole_pixels
from rs_engine.pixels import Pixels


@dataclass(frozen=True)
class Placement:
    """The edges of some output's rows and columns, in input pixels from the input's corner."""

    rows: Pixels
    columns: Pixels

    @classmethod
    def whole(cls, height: int, width: int, scale: int) -> "Placement":
        return cls(*(np.arange(side * scale + 1) / scale for side in (height, width)))

    @property
    def size(self) -> tuple[int, int]:
        return len(self.rows) - 1, len(self.columns) - 1

    @property
    def straddles(self) -> bool:
        """Whether any output pixel lies on more than one of the input's."""
        spans = (np.ceil(e[1:] - 1e-6) - np.floor(e[:-1] + 1e-6) for e in (self.rows, self.columns))
        return any(span.max() > 1 for span in spans)

    def nearest(self, small: Pixels) -> Pixels:
        """Each output pixel takes the input pixel under its centre."""
        rows, columns = self.under(*small.shape[:2])
        return small.take(columns, 1).take(rows, 0)

    def paste(self, large: Pixels, small: Pixels, where: Pixels) -> None:
        """Copies `nearest(small)` into `large` where the input's `where` is true."""
        rows, columns = self.under(*small.shape[:2])
        if where.shape[2] < small.shape[2]:  # whole pixels, which move as one value
            large, small = whole_pixels(large), whole_pixels(np.ascontiguousarray(small))
        touched = np.logical_or.reduce(np.moveaxis(where, 2, 0))
        for part in strips(len(rows), large[0].nbytes):
            down = slice(rows[part.start], rows[part.stop - 1] + 1)
            if len(found := np.flatnonzero(touched[down].any(axis=0))):
                across = slice(*columns.searchsorted([found[0], found[-1] + 1]))
                values, chosen = (
                    x[down].take(columns[across], 1).take(rows[part] - down.start, 0)
                    for x in (small, where)
                )
                np.copyto(large[part, across], values, where=chosen)

    def averaged(self, fine: Pixels, scale: int) -> Pixels:
        """From the input enlarged `scale` times: the mean over each output pixel's area."""
        edges = self.rows * scale, self.columns * scale
        if fine.shape[:2] == self.size and all(
            abs(e[0]) + abs(e[-1] + 1 - len(e)) < 1e-6 for e in edges
        ):
            return fine
        (bands,), exact = fine.shape[2:], np.result_type(fine.dtype, np.float32)
        down, across = (_taps(*each) for each in zip(edges, fine.shape, strict=False))
        down = [(at, share[:, None].astype(exact)) for at, share in down]
        # Over flat rows, since NumPy is slow along a short last axis.
        across = [
            ((at[:, None] * bands + np.arange(bands)).ravel(), share.repeat(bands).astype(exact))
            for at, share in across
        ]
        flat, result = fine.reshape(len(fine), -1), np.empty((*self.size, bands), fine.dtype)
        for part in strips(len(result), exact.itemsize * flat.shape[1]):
            lines = _weighted_sum((flat[at[part]].astype(exact), s[part]) for at, s in down)
            # No index is out of bounds, and that mode is the fastest.
            means = _weighted_sum((lines.take(at, 1, mode="wrap"), s) for at, s in across)
            means = means if fine.dtype.kind == "f" else np.rint(means, out=means)
            result[part] = means.reshape(len(means), -1, bands)
        return result

    def touched(self, shown: Pixels, height: int, width: int) -> Pixels:
        """The input's pixels that lie under the centre of any that is `shown`."""
        for under, length in zip(self.under(height, width), (height, width), strict=True):
            own, first, count = np.unique(under, return_index=True, return_counts=True)
            merged = np.zeros((length, shown.shape[1]), bool)
            merged[own] = reduce(
                ior, (shown[first + np.minimum(k, count - 1)] for k in range(count.max()))
            )
            shown = np.ascontiguousarray(merged.T)
        return shown

    def under(self, height: int, width: int) -> list[Pixels]:
        """The input's row under the centre of each row, and the same for columns."""
        return [
            # A centre on an edge must fall the same way in every block.
            np.minimum(((edges[:-1] + edges[1:]) / 2 + 1e-7).astype(np.intp), length - 1)
            for edges, length in zip((self.rows, self.columns), (height, width), strict=True)
        ]


def _weighted_sum(terms: Iterable[tuple[Pixels, Pixels]]) -> Pixels:
    """It works in the terms' own arrays."""
    return np.asarray(reduce(iadd, (np.multiply(x, share, out=x) for x, share in terms)))


def _taps(edges: Pixels, length: int) -> list[tuple[Pixels, Pixels]]:
    """For the first, second and so on of the pixels between two edges: its index and its share."""
    starts, ends = edges[:-1].clip(0, length - 1e-6), edges[1:].clip(0, length)
    first = np.floor(starts + 1e-9)
    return [
        (
            np.minimum(first + k, length - 1).astype(np.intp),
            (np.minimum(ends, first + k + 1) - np.maximum(starts, first + k)).clip(0)
            / (ends - starts),
        )
        for k in range(int((np.ceil(ends - 1e-9) - first).max()))
    ]
