"""The frame that every contender is given, and the part of it on which drift is taken."""

from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np

from rs_bench.subject import Subject
from rs_engine.errors import InputError
from rs_engine.graph.info import ModelInfo
from rs_engine.pictures.patterns import generated_tiles
from rs_engine.pipeline.frames import Region
from rs_engine.pixels import Pixels

_CHECKED_SIDE = 96  # FP32 on a CPU would take minutes over a large frame
_LARGEST_GENERATED = 1024


@dataclass(frozen=True)
class Trial:
    frame: Pixels
    region: Region
    reference: Pixels  # of that region, in FP32
    scale: int

    @classmethod
    def of(cls, subject: Subject, width: int, height: int, data: Path | None) -> "Trial":
        with subject.engine("cpu", "fp32") as engine:
            frame = mosaic(height, width, engine.info.bands, data)
            down, across = min(height, _CHECKED_SIDE), min(width, _CHECKED_SIDE)
            top, left = (height - down) // 2, (width - across) // 2
            reference = engine.pipeline.start(frame, roi=(left, top, across, down)).result()
        region = slice(top, top + down), slice(left, left + across)
        return cls(frame, region, np.atleast_3d(reference), engine.info.scale)

    def checked_part(self, result: Pixels) -> Pixels:
        rows, columns = (slice(s.start * self.scale, s.stop * self.scale) for s in self.region)
        return result[rows, columns].copy()


def mosaic(height: int, width: int, bands: int, data: Path | None) -> Pixels:
    """A frame of that size, tiled from the user's pictures or from generated ones."""
    if data is None:
        sizes = min(height, _LARGEST_GENERATED), min(width, _LARGEST_GENERATED)
        pictures = cycle(generated_tiles(2, *sizes, bands))
    else:
        from rs_bench.pictures import pictures_in, read_truth  # late, as it imports GDAL

        pictures = cycle(read_truth(path, 1) for path in pictures_in(data))
    frame, top = np.empty((height, width, bands), np.uint8), 0
    while top < height:
        left, lowest = 0, height
        while left < width:
            part = next(pictures)[: height - top, : width - left]
            if part.shape[2] not in (1, bands):
                raise InputError(f"{data} holds pictures of {part.shape[2]} bands, not {bands}")
            frame[top : top + len(part), left : left + part.shape[1]] = part
            left, lowest = left + part.shape[1], min(lowest, top + len(part))
        top = lowest
    return frame


def padded(frame: Pixels, info: ModelInfo) -> Pixels:
    """The frame, padded to the model's size multiple for rivals, which do not pad."""
    below, right = (-side % info.size_multiple for side in frame.shape[:2])
    return np.pad(frame, [(0, below), (0, right), (0, 0)], mode="edge")
