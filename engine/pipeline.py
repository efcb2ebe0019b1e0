"""From a caller's frames to batches of tiles, and back in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from rs_engine import tiling
from rs_engine.errors import InputError
from rs_engine.model_info import ModelInfo
from rs_engine.pixels import Pixels, Shape
from rs_engine.runners.contract import Piece, Runner
from rs_engine.values import ValueRange

Progress: TypeAlias = Callable[[float], None]
"""Told the fraction of a job that is done."""

MOST_BANDS = 64


@dataclass(frozen=True)
class Pipeline:
    runner: Runner
    info: ModelInfo
    largest: Shape  # the most that the runner is given at once

    def start(self, frame: Pixels, progress: Progress | None = None) -> Callable[[], Pixels]:
        """Hands all of a frame to the runner. The function returned waits for its result."""
        _check(frame)
        pixels, grey = np.atleast_3d(frame), frame.ndim == 2
        if self.info.task == "clouds":
            pixels, grey = (
                pixels[..., : self.info.bands if pixels.shape[2] >= self.info.bands else 1],
                True,
            )
        value_range = ValueRange.of(pixels)
        wait = self.start_normalised(value_range.normalise(pixels), progress)
        if self.info.task == "upscale" and pixels.dtype != np.uint8:
            pixels = pixels.copy()  # its outliers are needed later, and the caller may reuse it

        def finish() -> Pixels:
            result = value_range.restore(wait(), pixels) if self.info.task == "upscale" else wait()
            return result[..., 0] if grey else result

        return finish

    def start_normalised(
        self, pixels: Pixels, progress: Progress | None = None, needed: Pixels | None = None
    ) -> Callable[[], Pixels]:
        """For any number of bands, in a plan's dtype. What is not `needed` may come out as 0."""
        groups = band_groups(pixels, self.info.bands)
        wait = self.start_together(groups, progress, needed)
        widths = [group.shape[2] for group in groups]

        def finish() -> Pixels:
            bands = [
                _grey(result) if width < result.shape[2] else result
                for width, result in zip(widths, wait(), strict=True)
            ]
            return bands[0] if len(bands) == 1 else np.concatenate(bands, axis=2)

        return finish

    def start_together(
        self,
        images: Sequence[Pixels],
        progress: Progress | None = None,
        needed: Pixels | None = None,
    ) -> Callable[[], list[Pixels]]:
        """For equal images, in a plan's dtype and bands (or grey), which may share batches."""
        height, width, _ = images[0].shape
        shape = (self.info.scale * height, self.info.scale * width, self.info.output_bands)
        results = [self.runner.empty(shape, image.dtype) for image in images]
        by_shape: dict[tuple[int, ...], list[Piece]] = {}
        for image, result in zip(images, results, strict=True):
            if needed is not None:
                result.fill(0)
            for piece in self._pieces(image, result, needed):
                by_shape.setdefault(piece.source.shape, []).append(piece)
        size = self.largest.batch
        batches = [
            like[i : i + size] for like in by_shape.values() for i in range(0, len(like), size)
        ]
        waits: deque[Callable[[], None]] = deque()
        for done, batch in enumerate(batches):
            waits.append(self.runner.start(batch))
            if len(waits) > self.runner.depth:
                waits.popleft()()  # already finished: this only raises its error early
            if progress:
                progress((done + 1) / len(batches))

        def finish() -> list[Pixels]:
            for wait in waits:
                wait()
            return results

        return finish

    def map(self, frames: Iterable[Pixels]) -> Iterator[Pixels]:
        waiting: deque[Callable[[], Pixels]] = deque()
        started = (self.start(frame) for frame in frames)
        while True:
            try:
                waiting.append(next(started))
            except Exception as error:
                # The frames before the end, or before a failure, are still owed.
                while waiting:
                    yield waiting.popleft()()
                if isinstance(error, StopIteration):
                    return
                raise
            if len(waiting) == self.runner.depth:
                yield waiting.popleft()()

    def _pieces(self, source: Pixels, result: Pixels, needed: Pixels | None) -> Iterator[Piece]:
        height, width, _ = source.shape
        tiles, scale = tiling.grid(height, width, self.largest, self.info), self.info.scale
        below, right = tiles[-1][0].read.stop - height, tiles[-1][1].read.stop - width
        if below or right:
            source = np.pad(source, [(0, below), (0, right), (0, 0)], mode="edge")
        source = np.broadcast_to(source, (*source.shape[:2], self.info.bands))
        for rows, columns in tiles:
            if needed is not None:
                wanted = needed[rows.keep, columns.keep]
                if not wanted.any():
                    continue
                rows = tiling.narrowed(rows, wanted, self.info)
                columns = tiling.narrowed(columns, wanted.T, self.info)
            yield Piece(
                source[rows.read, columns.read],
                result[rows.target(scale), columns.target(scale)],
                (rows.crop(scale), columns.crop(scale)),
            )


def _check(frame: Pixels) -> None:
    if not isinstance(frame, np.ndarray):
        raise InputError(f"a frame is a NumPy array, not {type(frame).__name__}")
    if np.ma.is_masked(frame):
        raise InputError("the array has masked pixels: fill them first")
    if frame.dtype.kind not in "uif" or frame.dtype.itemsize > (
        8 if frame.dtype.kind == "f" else 4
    ):
        raise InputError(f"pixels are floats or integers of up to 32 bits, not {frame.dtype}")
    if frame.ndim not in (2, 3) or not frame.size or np.atleast_3d(frame).shape[2] > MOST_BANDS:
        raise InputError(
            f"a frame is (height, width) or (height, width, up to {MOST_BANDS} bands) "
            f"and not empty, but this is {frame.shape}"
        )


def band_groups(pixels: Pixels, bands: int) -> list[Pixels]:
    """As many full sets of bands as there are. Each one left over goes alone, as grey."""
    total = pixels.shape[2]
    full = total - total % bands
    groups = [pixels[..., first : first + bands] for first in range(0, full, bands)]
    return groups + [pixels[..., band : band + 1] for band in range(full, total)]


def _grey(result: Pixels) -> Pixels:
    # Band by band: NumPy reduces a short last axis many times slower.
    bands, whole = result.shape[2], result.dtype == np.uint8
    total: Pixels = result[..., :1].astype(np.uint16 if whole else np.float32)
    for band in range(1, bands):
        total += result[..., band : band + 1]
    return np.asarray((total + bands // 2) // bands if whole else total / bands, result.dtype)
