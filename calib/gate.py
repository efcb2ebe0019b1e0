"""The drift gate: a build passes only if it draws the picture that FP32 draws."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rs_engine.errors import DriftError
from rs_engine.models.model import Model
from rs_engine.pipeline.pipeline import Pipeline
from rs_engine.pixels import Pixels, Shape, round_up
from rs_engine.selection.drift import Drift, in_full_batches, reference_pipeline

# Other shapes are judged picture by picture, since a mean would hide one wrong corner.
_SHAPE_ALLOWANCE = 6.0


@dataclass(frozen=True)
class Verdict:
    drift: Drift  # of the tiles, one at a time
    shapes: list[Shape]  # all that were run


class Gate:
    def __init__(self, source: Model, tiles: list[Pixels], min_psnr: float) -> None:
        self._reference = reference_pipeline(source)
        self._tiles, self._min_psnr = tiles, min_psnr
        self._expected = list(self._reference.map(tiles))

    def measure(self, pipeline: Pipeline) -> Drift:
        return Drift.between(pipeline.map(self._tiles), self._expected)

    def judge(self, pipeline: Pipeline, drift: Drift, *, serving: bool) -> Verdict:
        """Raises unless `drift` is in budget, and so are the largest shapes that will be served."""
        shapes = [Shape(1, *self._tiles[0].shape[:2])]
        if drift.mean < self._min_psnr:
            needed = f"{drift}; the mean must be {self._min_psnr:g} dB"
            raise DriftError(f"the build is too far from FP32 ({needed})")
        largest = pipeline.largest
        if serving and largest.batch > 1:
            together = in_full_batches(pipeline, self._tiles, self._expected)
            self._require_like(drift.worst, together, f"in batches of {largest.batch}")
            shapes.append(shapes[0]._replace(batch=largest.batch))
        if serving and not pipeline.info.fixed_size:
            typical = np.argsort(drift.psnrs)[len(self._tiles) // 2]
            full = self._at_full_size(pipeline, self._tiles[typical])
            self._require_like(drift.psnrs[typical], full, f"on a full tile of {largest.height} px")
            shapes.append(largest)
        return Verdict(drift, shapes)

    def _require_like(self, usual: float, drift: Drift, where: str) -> None:
        if drift.worst < min(usual, self._min_psnr) - _SHAPE_ALLOWANCE:
            raise DriftError(f"{where} the build draws a wrong picture ({drift})")

    def _at_full_size(self, pipeline: Pipeline, tile: Pixels) -> Drift:
        """The drift on a full tile's first and last corner. All of it could take FP32 minutes."""
        info, side = pipeline.info, pipeline.largest.height
        frame = np.pad(tile, [(0, side), (0, side), (0, 0)], mode="symmetric")[:side, :side]
        results = pipeline.start_together([frame] * pipeline.largest.batch).result()
        kept = min(side, len(tile))
        read = min(side, round_up(kept + info.halo, info.size_multiple))
        corners: list[Callable[[int], tuple[slice, slice]]] = [
            lambda size: np.s_[:size, :size],
            lambda size: np.s_[-size:, -size:],
        ]
        expected = self._reference.map(frame[corner(read)] for corner in corners)
        crops = [corner(kept * info.scale) for corner in corners]
        return Drift.between(
            (result[crop] for result, crop in zip((results[0], results[-1]), crops, strict=True)),
            (result[crop] for result, crop in zip(expected, crops, strict=True)),
        )
