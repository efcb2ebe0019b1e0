"""Where an output's pixels lie on its input's, and the values that they take from them."""

from dataclasses import dataclass

import numpy as np

from rs_engine.pictures.resample import strips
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
        touched = where.any(axis=(1, 2))[rows]
        wide, chosen = (x.take(columns, 1) for x in (small, np.broadcast_to(where, small.shape)))
        for part in strips(len(rows), large[0].size):
            if touched[part].any():
                np.copyto(large[part], wide[rows[part]], where=chosen[rows[part]])

    def averaged(self, fine: Pixels, scale: int) -> Pixels:
        """From the input enlarged `scale` times: the mean over each output pixel's area."""
        edges = self.rows * scale, self.columns * scale
        if fine.shape[:2] == self.size and all(np.allclose(e, np.arange(len(e))) for e in edges):
            return fine
        (bands,), exact = fine.shape[2:], np.result_type(fine.dtype, np.float32)
        down, across = (_taps(*each) for each in zip(edges, fine.shape, strict=False))
        # Over flat rows, since NumPy is slow along a short last axis.
        across = [
            ((at[:, None] * bands + np.arange(bands)).ravel(), share.repeat(bands).astype(exact))
            for at, share in across
        ]
        flat, result = fine.reshape(len(fine), -1), np.empty((*self.size, bands), fine.dtype)
        for part in strips(len(result), flat.shape[1]):
            lines = np.add.reduce([flat[at[part]] * s[part, None].astype(exact) for at, s in down])
            means = np.add.reduce([lines.take(at, 1) * share for at, share in across])
            means = means if fine.dtype.kind == "f" else np.rint(means)
            result[part] = means.reshape(len(means), -1, bands)
        return result

    def under(self, height: int, width: int) -> list[Pixels]:
        """The input's row under the centre of each row, and the same for columns."""
        return [
            # A centre on an edge must fall the same way in every block.
            np.minimum(((edges[:-1] + edges[1:]) / 2 + 1e-7).astype(np.intp), length - 1)
            for edges, length in zip((self.rows, self.columns), (height, width), strict=True)
        ]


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
