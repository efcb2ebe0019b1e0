"""One block, from the scene's pixels to the output's: before the network, on it, and after it."""

from dataclasses import dataclass
from functools import partial
from math import lcm
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from rs_engine.files.metadata.description import Description
from rs_engine.files.read.area import Area
from rs_engine.files.read.scene import Scene
from rs_engine.files.write.contract import Picture
from rs_engine.pictures import clouds, gaps
from rs_engine.pictures.resample import bicubic, cells, repeated
from rs_engine.pictures.values import ValueRange
from rs_engine.pipeline.pending import Pending
from rs_engine.pipeline.pipeline import Pipeline, Progress
from rs_engine.pipeline.tiling import Span, around
from rs_engine.pixels import Pixels

_FEATHER = 8  # pixels inside a cloud, over which the network gives way to interpolation


class Block(NamedTuple):
    """The scene's pixels that it stands for."""

    rows: slice
    columns: slice


@dataclass(frozen=True)
class Read:
    """A block with its surroundings, ready for the network."""

    area: Area
    whole: Pixels  # with gaps filled, in the scene's units
    unit: Pixels  # the same normalised, with the visible bands first
    rows: Span  # within these arrays
    columns: Span


@dataclass(frozen=True)
class Inferred:
    """Which part of a block the network was given."""

    rows: Span  # of what the network was given, within the block's arrays
    columns: Span
    share: Pixels | None  # of the network in each pixel of the block; the rest is interpolation


class Renderer:
    """Makes a scene's blocks. Only `read` touches the scene, so the rest can run in any thread."""

    def __init__(
        self,
        scene: Scene,
        pipeline: Pipeline,
        cloud_pipeline: Pipeline | None,
        description: Description,
        value_range: ValueRange,
    ) -> None:
        self._scene, self._pipeline, self._clouds = scene, pipeline, cloud_pipeline
        self._description, self._scale, self._range = description, pipeline.info.scale, value_range
        self.margin, self._multiple = pipeline.info.halo, pipeline.info.size_multiple
        if cloud_pipeline:
            self.margin = max(self.margin, cloud_pipeline.info.halo + _FEATHER)
            self._multiple = lcm(self._multiple, cloud_pipeline.info.size_multiple)
        self._visible = len(scene.visible)

    def read(self, block: Block) -> Read:
        scene = self._scene
        rows, columns = (
            around(keep, self.margin, self._multiple, length)
            for keep, length in zip(block, (scene.height, scene.width), strict=True)
        )
        area = scene.read(Window.from_slices(rows.read, columns.read))
        whole = area.pixels if area.valid is None else gaps.filled(area.pixels, area.valid)
        unit = self._range.normalise(scene.visible_first(whole))
        return Read(area, whole, unit, rows.from_origin(), columns.from_origin())

    def start(self, read: Read, progress: Progress) -> Pending[Picture]:
        """Starts the network. The rest of the work is done by whichever thread takes the result."""
        info, keep = self._pipeline.info, (read.rows.keep, read.columns.keep)
        rows, columns = (
            around(span.keep, info.halo, info.size_multiple, span.read.stop)
            for span in (read.rows, read.columns)
        )
        needed, share = np.zeros(read.unit.shape[:2], bool), None
        needed[keep] = read.area.footprint[keep]
        if self._clouds and needed.any():
            chances = self._clouds.start_normalised(read.unit[..., : self._visible]).result()
            cloud = clouds.as_mask(chances)
            share = _network_share(~cloud[..., 0].view(bool) & read.area.footprint)[keep]
            needed[keep] &= share > 0
        finish = partial(self._finish, read, Inferred(rows, columns, share))
        if not needed.any():
            return Pending(partial(finish, None))
        given = rows.read, columns.read
        unit = read.unit[given][..., : self._visible if info.task == "clouds" else None]
        pending = self._pipeline.start_normalised(
            unit, progress, None if needed[keep].all() else needed[given]
        )
        return pending.then(finish)

    def _finish(self, read: Read, inferred: Inferred, result: Pixels | None) -> Picture:
        keep = read.rows.keep, read.columns.keep
        area, scale = read.area[keep], self._scale
        footprint = None if area.footprint.all() else repeated(area.footprint, scale)
        if self._description.is_classes:
            mask = np.zeros((*area.footprint.shape, 1), np.uint8)
            if result is not None:
                mask = clouds.as_mask(result[inferred.rows.crop(1), inferred.columns.crop(1)])
            mask[~area.footprint] = clouds.NO_DATA
            return Picture(mask, footprint)
        if result is None and inferred.share is None:
            pixels = repeated(area.pixels, scale)
        else:
            pixels = self._range.restore(self._enlarged(read, inferred, result), read.whole[keep])
            gaps.restore(pixels, area.pixels, area.valid, self._description.nodata)
        if area.alpha is not None and (place := self._description.alpha) is not None:
            alpha = repeated(area.alpha.astype(pixels.dtype), scale)
            pixels = np.concatenate([pixels[..., :place], alpha, pixels[..., place:]], axis=2)
        return Picture(pixels, footprint)

    def _enlarged(self, read: Read, inferred: Inferred, result: Pixels | None) -> Pixels:
        """The block enlarged, still normalised, with its bands back in order."""
        rows, columns, share = inferred.rows, inferred.columns, inferred.share
        scale = self._scale
        if result is not None:
            result = result[rows.crop(scale), columns.crop(scale)]
        if result is None or (share is not None and share.min() < 1):
            unit = read.unit[rows.read, columns.read]
            smooth = bicubic(unit, len(unit) * scale, unit.shape[1] * scale)
            smooth = smooth[rows.crop(scale), columns.crop(scale)]
            smooth = smooth if smooth.dtype == np.uint8 else smooth.clip(0, 1)
            result = smooth if result is None or share is None else _blended(result, smooth, share)
        order = self._scene.order
        return result if order == sorted(order) else result[..., np.argsort(order)]


def _network_share(clear: Pixels) -> Pixels:
    """1 on clear ground, falling to 0 a little way into a cloud."""
    steps = clear.astype(np.uint8)
    for _ in range(_FEATHER - 1):
        clear = gaps.dilated(clear)
        steps += clear
    return steps / np.float32(_FEATHER)


def _blended(sharp: Pixels, smooth: Pixels, share: Pixels) -> Pixels:
    scale = len(sharp) // len(share)
    result: Pixels = np.where(repeated(share > 0, scale)[..., None], sharp, smooth)
    y, x = np.nonzero((share > 0) & (share < 1))
    weight = share[y, x][:, None, None, None]
    mixed = weight * cells(sharp, scale)[y, :, x] + (1 - weight) * cells(smooth, scale)[y, :, x]
    cells(result, scale)[y, :, x] = np.rint(mixed) if result.dtype == np.uint8 else mixed
    return result
