"""Where an output's pixels lie on its input's, and the values that they take from them."""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import iadd

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rs_engine.pictures.resample import strips
from rs_engine.pixels import DType, Pixels

_RUN_VALUES = 24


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
            whole = f"V{small[0, 0].nbytes}"
            large, small = large.view(whole), np.ascontiguousarray(small).view(whole)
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
        (height, width), flat = self.size, fine.reshape(len(fine), -1)
        down = [(at, share[:, None].astype(exact)) for at, share in _taps(edges[0], len(fine))]
        starts, mixes = _banded(edges[1], fine.shape[1], bands, exact)
        result = np.empty((height, width * bands), fine.dtype)
        for part in strips(height, 2 * flat.shape[1]):
            lines = reduce(
                iadd, (np.multiply(flat[at[part]], s[part], dtype=exact) for at, s in down)
            )
            windows = sliding_window_view(lines, mixes.shape[1], axis=1)[:, starts]
            means = np.empty((len(lines), len(mixes), mixes.shape[2]), exact)
            np.matmul(windows.swapaxes(0, 1), mixes, out=means.swapaxes(0, 1))
            means = means if fine.dtype.kind == "f" else np.rint(means, out=means)
            result[part] = means.reshape(len(means), -1)[:, : width * bands]
        return result.reshape(height, width, bands)

    def under(self, height: int, width: int) -> list[Pixels]:
        """The input's row under the centre of each row, and the same for columns."""
        return [
            # A centre on an edge must fall the same way in every block.
            np.minimum(((edges[:-1] + edges[1:]) / 2 + 1e-7).astype(np.intp), length - 1)
            for edges, length in zip((self.rows, self.columns), (height, width), strict=True)
        ]


def _banded(edges: Pixels, length: int, bands: int, dtype: DType) -> tuple[Pixels, Pixels]:
    """For each short run of pixels: where its window starts in a flat row, and its weights.

    Small matrix products are several times faster than gathering each pixel's taps.
    """
    taps, pixels = _taps(edges, length), np.arange(len(edges) - 1)
    run, within = np.divmod(pixels, max(1, _RUN_VALUES // bands))
    starts = taps[0][0][within == 0]
    reach = int((taps[-1][0] - starts[run]).max()) + 1
    starts = np.minimum(starts, length - reach)
    mixes = np.zeros((len(starts), reach, bands, within.max() + 1, bands), dtype)
    for (at, share), band in product(taps, range(bands)):
        mixes[run, at - starts[run], band, within, band] += share
    return starts * bands, mixes.reshape(len(starts), reach * bands, -1)


def _taps(edges: Pixels, length: int) -> list[tuple[Pixels, Pixels]]:
    """For the first, second and so on of the pixels between two edges: its index and its share."""
    starts, ends = edges[:-1].clip(0, length - 1e-6), edges[1:].clip(0, length)
    first = np.floor(starts)
    return [
        (
            np.minimum(first + k, length - 1).astype(np.intp),
            (np.minimum(ends, first + k + 1) - np.maximum(starts, first + k)).clip(0)
            / (ends - starts),
        )
        for k in range(int((np.ceil(ends) - first).max()))
    ]
