"""One block of a picture, from the scene's pixels to the output's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from math import lcm
from typing import NamedTuple

import numpy as np

from rs_engine.files.jobs.masker import Masker
from rs_engine.files.jobs.patch import Patch, filled
from rs_engine.files.write.contract import Picture
from rs_engine.pictures import clouds, gaps
from rs_engine.pictures.means import keep_means
from rs_engine.pictures.placement import Placement
from rs_engine.pictures.resample import bicubic, cells, copy_bands, repeated, strips, whole_pixels
from rs_engine.pictures.values import BandGroup, ValueRange
from rs_engine.pipeline.pending import Pending
from rs_engine.pipeline.pipeline import Pipeline, Progress, joined
from rs_engine.pipeline.tiling import around
from rs_engine.pixels import Pixels
from rs_engine.system.array_pool import ArrayPool

_FEATHER = 8  # pixels inside a cloud, over which the network gives way to interpolation
_BICUBIC_REACH = 2


class _Input(NamedTuple):
    """What the network was given of a patch."""

    patch: Patch
    whole: Pixels  # the measured bands in the network's order, with their gaps filled
    unit: Pixels  # the same, normalised
    share: Pixels | None  # of the network in each kept pixel; the rest is interpolation
    soft: Pixels | None  # the kept pixels that lie on or beside translucent ones


@dataclass(frozen=True)
class Upscaler:
    """Enlarges measured bands by the network, and repeats classes, gaps and hard masks."""

    pipeline: Pipeline
    bands: Sequence[int]  # the places of the measured ones, in the network's order
    value_range: ValueRange  # of all the scene's bands
    nodata: float | None = None
    keeps_means: bool = False
    alpha: int | None = None  # its place in the output
    opaque: float = 255
    clouds: Masker | None = None  # if they are to be skipped
    _pool: ArrayPool = field(default_factory=ArrayPool)

    @property
    def margin(self) -> int:
        """The pixels that a patch needs round its block."""
        beside_clouds = self.clouds.margin + _FEATHER if self.clouds else 0
        return max(self.pipeline.info.halo, _BICUBIC_REACH, beside_clouds)

    @property
    def multiple(self) -> int:
        return lcm(self.pipeline.info.size_multiple, self.clouds.multiple if self.clouds else 1)

    def start(self, patch: Patch, progress: Progress) -> Pending[Picture]:
        """Starts the network. The rest of the work is done by whichever thread takes the result."""
        soft, keep = self._soft_edges(patch), patch.keep
        measured = patch.area.bands(self.bands) if self.bands else None
        ground = measured.footprint if measured else np.zeros_like(patch.wanted)
        ground = ground if patch.collar is None else ground & ~patch.collar
        # A soft outline, and a pixel that straddles two of the input's, reach into the gaps.
        reaches = soft is not None or patch.placement.straddles
        needed = patch.wanted & (gaps.dilated(ground) if reaches else ground)
        if not (measured and needed.any()):
            return Pending(lambda: self._with_the_rest(patch, None, soft))
        whole, share = filled(measured, patch.collar), None
        ranges = self.value_range.select(self.bands)
        unit = ranges.normalise(whole)
        if self.clouds:
            chances = self.clouds.pipeline.start_normalised(self.clouds.normalised(patch)).result()
            share = _network_share(~clouds.as_mask(chances[..., 0]).view(bool) & ground)[keep]
            needed[keep] &= share > 0
        finish = partial(self._finish, _Input(patch, whole, unit, share, soft))
        if not needed.any():
            return Pending(partial(finish, None))
        some = None if needed[keep].all() else needed
        return self.pipeline.start_groups(unit, progress, some, keep, None, ranges).then(finish)

    def _finish(self, given: _Input, groups: list[BandGroup] | None) -> Picture:
        patch, share, scale = given.patch, given.share, self.pipeline.info.scale
        if groups is None or (share is not None and share.min() < 1):
            smooth = _interpolated(given.unit, patch, scale)
            smooth = smooth if smooth.dtype == np.uint8 else smooth.clip(0, 1)
            mixed = (
                smooth if not groups or share is None else _blended(joined(groups), smooth, share)
            )
            groups = [BandGroup(mixed)]
        source, in_order = given.whole[patch.keep], sorted(self.bands)
        ranges, ranks = self.value_range.select(self.bands), [*map(in_order.index, self.bands)]
        large = ranges.restore_groups(groups, source, ranks, self._pool.empty)
        large = np.ascontiguousarray(patch.placement.averaged(large, scale))
        if self.keeps_means:
            copy_bands(means := np.empty(source.shape, source.dtype), source, ranks)
            keep_means(large, means, self.nodata)
        for rows in strips(len(large), large[0].size):
            gaps.avoid(self.nodata, large[rows])
        return self._with_the_rest(patch, large, given.soft)

    def _with_the_rest(self, patch: Patch, large: Pixels | None, soft: Pixels | None) -> Picture:
        """Adds all that does not come from the network, to the measured bands if there are any."""
        area, placement = patch.area[patch.keep], patch.placement
        small = area.pixels
        if self.alpha is not None and area.alpha is not None:
            small = np.insert(small, [self.alpha], area.alpha, axis=2)
        if large is None:
            large = placement.nearest(small)
        else:
            if large.shape[2] < small.shape[2]:
                large = self._among_the_others(large, small, placement)
            if (hidden := self._hidden(patch, soft)) is not None:
                placement.paste(large, small, hidden)
        footprint = None if area.footprint.all() else placement.nearest(area.footprint)
        if soft is not None and self.alpha is not None and patch.area.alpha is not None:
            alpha, scale = large[..., self.alpha], self.pipeline.info.scale
            smooth = _interpolated(patch.area.alpha.astype(np.float32), patch, scale)
            smooth = placement.averaged(smooth, scale)[..., 0].clip(0, self.opaque)
            smooth = smooth if large.dtype.kind == "f" else np.rint(smooth)
            np.copyto(alpha, smooth, "unsafe", where=placement.nearest(soft))
            footprint = alpha != 0
        if patch.inside is not None:
            gap = np.full(large.shape[2], self.nodata or 0, large.dtype)
            if self.alpha is not None:
                gap[self.alpha] = 0
            np.copyto(whole_pixels(large), whole_pixels(gap), where=~patch.inside[..., None])
            footprint = patch.inside if footprint is None else footprint & patch.inside
        return Picture(large, footprint)

    def _among_the_others(self, measured: Pixels, small: Pixels, placement: Placement) -> Pixels:
        """With alpha and classes repeated."""
        places = sorted(map(self._place, self.bands))
        others = [place for place in range(small.shape[2]) if place not in places]
        large = self._pool.empty((*placement.size, small.shape[2]), measured.dtype)
        repeats = placement.nearest(small.take(others, 2))
        for rows in strips(len(large), large[0].size):
            copy_bands(large[rows], measured[rows], places)
            copy_bands(large[rows], repeats[rows], others)
        return large

    def _hidden(self, patch: Patch, soft: Pixels | None) -> Pixels | None:
        """Where the kept pixels come back as they were: in one band, or in each of the output's."""
        valid = patch.area[patch.keep].valid
        hidden = None if valid is None else ~valid
        if hidden is not None and soft is not None and patch.area.alpha is not None:
            hidden &= ~(soft[..., None] & (patch.area.alpha[patch.keep] == 0))
        if patch.collar is not None:
            collar = patch.collar[patch.keep][..., None]
            hidden = collar if hidden is None else hidden | collar
        if hidden is not None and hidden.shape[2] > 1 and self.alpha is not None:
            hidden = np.insert(hidden, self.alpha, False, axis=2)
        return hidden

    def _soft_edges(self, patch: Patch) -> Pixels | None:
        if (alpha := patch.area.alpha) is None or not self.bands:
            return None
        translucent = (alpha[..., 0] > 0) & (alpha[..., 0] < self.opaque)
        return gaps.dilated(translucent)[patch.keep] if translucent.any() else None

    def _place(self, band: int) -> int:
        return band + (self.alpha is not None and band >= self.alpha)


def _interpolated(small: Pixels, patch: Patch, scale: int) -> Pixels:
    """The kept part of an array that spans the patch's area, by bicubic."""
    rows, columns = (
        around(span.keep, _BICUBIC_REACH, 1, span.read.stop) for span in (patch.rows, patch.columns)
    )
    part = small[rows.read, columns.read]
    smooth = bicubic(part, len(part) * scale, part.shape[1] * scale)
    return smooth[rows.crop(scale), columns.crop(scale)]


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
