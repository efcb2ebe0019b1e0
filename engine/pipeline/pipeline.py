"""From a caller's frames to batches of tiles, and back in order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from rs_engine.backends.contract import BYTES
from rs_engine.errors import OutputError
from rs_engine.graph.info import ModelInfo
from rs_engine.pictures.values import BandGroup, ValueRange, mean_of_bands, usual_reflectance
from rs_engine.pipeline import tiling
from rs_engine.pipeline.frames import (
    Region,
    Roi,
    check_frame,
    check_out,
    has_packed_rows,
    region_of,
    size_of,
)
from rs_engine.pipeline.pending import Pending, in_order
from rs_engine.pipeline.runners.contract import InFlight, Runner, Tile, TilesOverflowedError
from rs_engine.pixels import DType, Pixels, Shape

Progress: TypeAlias = Callable[[float], None]
"""Told the fraction of a job that is done."""


class Fallbacks(Protocol):
    """Opens, when first asked, the pipelines that stand in where the main plan cannot serve."""

    def for_floats(self) -> "Pipeline | None":
        """None if the main plan draws float pixels right."""

    def in_fp32(self) -> "Pipeline | None":
        """For tiles that overflow. None if the user's precision may not be replaced."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Pipeline:
    """Cuts frames into tiles for a runner, and puts their results together."""

    runner: Runner
    info: ModelInfo
    largest: Shape  # the most that the runner is given at once
    fallbacks: Fallbacks | None = None
    reverses_bands: bool = False  # it shows RGB pixels to a plan that was made for BGR

    def start(
        self, frame: Pixels, *, roi: Roi | None = None, out: Pixels | None = None
    ) -> Pending[Pixels]:
        """Starts a frame of any dtype and bands.

        A cloud model's result is each pixel's probability, from 0 to 255 or to 1.
        """
        check_frame(frame)
        pixels, region = np.atleast_3d(frame), region_of(roi, *frame.shape[:2])
        if self.info.task == "clouds":
            pixels = pixels[..., : self.info.bands if pixels.shape[2] >= self.info.bands else 1]
            chances = self.start_normalised(self._range_of(pixels).normalise(pixels), region=region)
            return chances.then(lambda bands: bands[..., 0])
        shape, into = (*size_of(region, self.info.scale), *frame.shape[2:]), None
        if out is not None:
            check_out(out, shape, frame.dtype)
            if np.may_share_memory(out, frame):
                raise OutputError("out overlaps the frame")
            is_direct = frame.dtype == np.uint8 and frame.shape[2:] == (self.info.bands,)
            into = out if is_direct and has_packed_rows(out) else None
        value_range = self._range_of(pixels)
        # Outliers are added back afterwards, by when the caller may have reused the frame.
        source = pixels[region] if frame.dtype == np.uint8 else pixels[region].copy()

        def restored(groups: list[BandGroup]) -> Pixels:
            places = range(source.shape[2])
            result = value_range.restore_groups(groups, source, places).reshape(shape)
            if out is not None and into is None:
                out[:] = result
            return result if out is None else out

        unit = value_range.normalise(pixels)
        return self.start_groups(unit, None, None, region, into, value_range).then(restored)

    def start_normalised(
        self,
        pixels: Pixels,
        progress: Progress | None = None,
        needed: Pixels | None = None,
        region: Region | None = None,
        into: Pixels | None = None,
    ) -> Pending[Pixels]:
        """Starts a picture of any number of bands, in a plan's dtype."""
        return self.start_groups(pixels, progress, needed, region, into).then(joined)

    def start_groups(
        self,
        pixels: Pixels,
        progress: Progress | None = None,
        needed: Pixels | None = None,
        region: Region | None = None,
        into: Pixels | None = None,
        value_range: ValueRange | None = None,
    ) -> Pending[list[BandGroup]]:
        """The same, with the results left as the network gave them, which spares a copy.

        Bands that `value_range` tells apart go alone, or an RGB model would mix their textures.
        """
        order = -1 if self.reverses_bands else 1
        apart = value_range if self.info.bands == 3 and not self.info.band_names else None
        groups = [group[..., ::order] for group in band_groups(pixels, self.info.bands, apart)]
        widths, is_picture = [group.shape[2] for group in groups], self.info.task == "upscale"

        def grouped(results: list[Pixels]) -> list[BandGroup]:
            if not is_picture:
                return [BandGroup(results[0])]
            return [
                BandGroup(result[..., ::order], is_grey=width < result.shape[2])
                for width, result in zip(widths, results, strict=True)
            ]

        targets = None if into is None else [into]
        return self.start_together(groups, progress, needed, region, targets).then(grouped)

    def start_together(
        self,
        images: Sequence[Pixels],
        progress: Progress | None = None,
        needed: Pixels | None = None,
        region: Region | None = None,
        into: list[Pixels] | None = None,
    ) -> Pending[list[Pixels]]:
        """Starts equal images, in a plan's dtype and bands (or grey), which may share batches.

        The results hold `region` alone. Pixels that are not `needed` may come out as 0.
        """
        if (other := self.serving(images[0].dtype)) is not self:
            return other.start_together(images, progress, needed, region, into)
        region = region or region_of(None, *images[0].shape[:2])
        shape = (*size_of(region, self.info.scale), self.info.output_bands)
        results = into or [self.runner.empty(shape, image.dtype) for image in images]
        for result in results if needed is not None else ():
            result.fill(0)
        batches, started = self.batches(images, results, region, needed), list[InFlight]()
        pending = Pending(lambda: results, started)
        try:
            for batch in batches:
                started.append(_Rerunnable(self.runner.start(batch), self.fallbacks))
                if len(started) > self.runner.depth:
                    started[-self.runner.depth - 1].wait()  # it has finished: this raises early
                if progress:
                    progress(len(started) / len(batches))
        except BaseException:
            pending.abandon()
            raise
        return pending

    def serving(self, dtype: DType) -> "Pipeline":
        """This one, unless its plan has been found wrong for that dtype."""
        other = self.fallbacks and dtype != BYTES and self.fallbacks.for_floats()
        return other or self

    def batches(
        self,
        images: Sequence[Pixels],
        results: Sequence[Pixels],
        region: Region | None = None,
        needed: Pixels | None = None,
    ) -> list[list[Tile]]:
        """The images' tiles, in batches of equal ones."""
        region = region or region_of(None, *images[0].shape[:2])
        by_shape: dict[tuple[int, ...], list[Tile]] = {}
        for image, result in zip(images, results, strict=True):
            for tile in self._tiles(image, result, region, needed):
                by_shape.setdefault(tile.source.shape, []).append(tile)
        size = self.largest.batch
        return [like[i : i + size] for like in by_shape.values() for i in range(0, len(like), size)]

    def map(self, frames: Iterable[Pixels]) -> Iterator[Pixels]:
        return in_order((self.start(frame) for frame in frames), self.runner.depth)

    def close(self) -> None:
        with closing(self.runner):
            if self.fallbacks:
                self.fallbacks.close()

    def _range_of(self, pixels: Pixels) -> ValueRange:
        if self.info.takes_reflectance:
            return ValueRange(*usual_reflectance(pixels.dtype))
        return ValueRange.of_bands(pixels)

    def _tiles(
        self, source: Pixels, result: Pixels, region: Region, needed: Pixels | None
    ) -> Iterator[Tile]:
        height, width, bands = source.shape
        tiles, scale = tiling.grid(height, width, self.largest, self.info, region), self.info.scale
        below, right = tiles[-1][0].read.stop - height, tiles[-1][1].read.stop - width
        above, left = (max(0, -span.read.start) for span in tiles[0])
        if max(above, below, left, right) > 0:
            margins = [(above, max(0, below)), (left, max(0, right)), (0, 0)]
            source = np.pad(source, margins, "symmetric" if self.info.window_overlap else "edge")
        if bands != self.info.bands:
            source = np.broadcast_to(source, (*source.shape[:2], self.info.bands))
        for rows, columns in tiles:
            if needed is not None:
                wanted = needed[rows.keep, columns.keep]
                if not wanted.any():
                    continue
                rows = tiling.narrowed(rows, wanted, self.info)
                columns = tiling.narrowed(columns, wanted.T, self.info)
            yield Tile(
                source[rows.read_after(above), columns.read_after(left)],
                result[rows.target(scale, region[0].start), columns.target(scale, region[1].start)],
                (rows.crop(scale), columns.crop(scale)),
            )


class _Rerunnable(InFlight):
    """A batch that is made again in FP32 if it overflows, where that is allowed."""

    def __init__(self, batch: InFlight, fallbacks: Fallbacks | None) -> None:
        self._batch, self._fallbacks = batch, fallbacks

    def wait(self) -> None:
        try:
            self._batch.wait()
        except TilesOverflowedError as error:
            exact = error.tiles and self._fallbacks and self._fallbacks.in_fp32()
            if not exact:
                raise
            scale = exact.info.scale
            for source, target, crop in error.tiles:
                rows, columns = (slice(part.start // scale, part.stop // scale) for part in crop)
                target[:] = exact.start_together([source], region=(rows, columns)).result()[0]
            self._batch, self.reran_in_fp32 = InFlight(), True

    def abandon(self) -> None:
        self._batch.abandon()


def band_groups(pixels: Pixels, bands: int, ranges: ValueRange | None = None) -> list[Pixels]:
    """Full sets of bands that share a range. Each one left over goes alone, as grey."""
    total, groups = pixels.shape[2], list[Pixels]()
    for first in range(0, total, bands):
        places = range(first, min(total, first + bands))
        is_set = len(places) == bands and not (ranges and len({*map(ranges.of_band, places)}) > 1)
        group = pixels[..., first : places.stop]
        groups += [group] if is_set else np.split(group, len(places), axis=2)
    return groups


def joined(groups: list[BandGroup]) -> Pixels:
    bands = [mean_of_bands(g.pixels)[..., None] if g.is_grey else g.pixels for g in groups]
    return bands[0] if len(bands) == 1 else np.concatenate(bands, axis=2)
