"""A Dask array, or an xarray one, upscaled lazily."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from rs_engine.cluster import labelled
from rs_engine.cluster.engines import RemoteEngine
from rs_engine.config import DEFAULT_MODEL, EngineConfig
from rs_engine.errors import InputError
from rs_engine.files.jobs.patch import Patch
from rs_engine.files.jobs.upscaler import Upscaler
from rs_engine.files.read.area import Area
from rs_engine.pictures import collar, gaps
from rs_engine.pictures.bands import BandRoles, common_name, names_classes
from rs_engine.pictures.placement import Placement
from rs_engine.pictures.values import ValueRange, usual_reflectance
from rs_engine.pipeline.frames import check_frame
from rs_engine.pipeline.tiling import Span
from rs_engine.pixels import Pixels, round_up

_SAMPLED_PIXELS = 1 << 20
_SIDES = (256, 1024)  # of a chunk: below, halos are much of the work; above, results are large


class _Asked(NamedTuple):
    config: EngineConfig
    nodata: float | None
    value_range: tuple[float, float] | None
    keep_means: bool
    class_bands: Sequence[int] | None


def upscale(
    array: Any,
    model: str | PathLike[str] = DEFAULT_MODEL,
    *,
    nodata: float | None = None,
    value_range: tuple[float, float] | None = None,
    keep_means: bool = False,
    class_bands: Sequence[int] | None = None,
    **settings: Any,
) -> Any:
    """(H, W) or (H, W, C); a DataArray with any order of its band, y and x; or a Dataset.

    Nothing is computed until it is asked for. `settings` are Engine's. Bands are treated by their
    names, as a file's are. NaN and `nodata` keep their footprint.
    """
    asked = _Asked(EngineConfig(model, **settings), nodata, value_range, keep_means, class_bands)
    if hasattr(array, "data_vars"):
        return labelled.each_stack(array, lambda stack: _of_labelled(stack, asked))
    return _of_labelled(array, asked) if hasattr(array, "dims") else _of_plain(array, asked)


def _of_labelled(array: Any, asked: _Asked) -> Any:
    plain = labelled.bands_last(array)
    if asked.nodata is None:
        asked = asked._replace(nodata=labelled.stated_nodata(array))
    large = _of_plain(plain.data, asked, labelled.band_names(plain), labelled.is_placed(plain))
    return labelled.relabelled(plain, large).transpose(*array.dims)


def _of_plain(array: Any, asked: _Asked, names: Sequence[str] = (), is_placed: bool = False) -> Any:
    wanted, info = RemoteEngine.of(asked.config)
    if info.task != "upscale":
        raise InputError(f"{asked.config.model} is not an upscaler")
    array = da.asarray(array)
    if not names:
        check_frame(np.broadcast_to(np.zeros((), array.dtype), array.shape))
    pixels, scale = da.atleast_3d(array), wanted.config.output_scale or info.scale
    names = names or [""] * pixels.shape[2]
    classes = [i for i, name in enumerate(names) if names_classes(name)]
    if asked.class_bands is not None:
        classes = [number - 1 for number in asked.class_bands]
    roles = BandRoles.of([common_name(name) for name in names], classes)
    sizes = [
        _chunks(length, chunk, info.halo, info.size_multiple)
        for length, chunk in zip(pixels.shape[:2], pixels.chunksize, strict=False)
    ]
    pixels = pixels.rechunk((*sizes, -1))
    # One range for every chunk, or their edges would show.
    stated = asked.value_range or (
        usual_reflectance(pixels.dtype) if info.takes_reflectance else None
    )
    levels: Any = ValueRange(*(stated or (0, 255)))
    if stated is None and pixels.dtype != np.uint8:
        step = max(1, int((pixels.shape[0] * pixels.shape[1] / _SAMPLED_PIXELS) ** 0.5))
        levels = dask.delayed(_range_of)(pixels[::step, ::step], asked.nodata, roles)
    collars: Any = frozenset()
    if is_placed and roles.measured:
        ends = np.s_[: collar.CORNER_SIDE], np.s_[: -collar.CORNER_SIDE - 1 : -1]
        corners = [pixels[rows, columns][..., roles.measured] for rows in ends for columns in ends]
        collars = dask.delayed(collar.collar_values)(corners)
    depth = {axis: info.halo * (len(sizes[axis]) > 1) for axis in (0, 1)} | {2: 0}
    order = roles.order(info.band_names) if roles.measured else []
    large = da.map_blocks(
        _Chunk(wanted, asked, order, info.halo, sizes),
        da.overlap.overlap(pixels, depth, "none", allow_rechunk=False),
        levels,
        collars,
        chunks=(*(tuple(scale * size for size in each) for each in sizes), pixels.chunks[2]),
        meta=np.empty((0, 0, 0), pixels.dtype),
    )
    return large if array.ndim == 3 else large[..., 0]


@dataclass(frozen=True)
class _Chunk:
    """Makes a chunk as a file job makes a block."""

    wanted: RemoteEngine
    asked: _Asked
    order: list[int]
    halo: int
    sizes: list[tuple[int, ...]]

    def __call__(
        self, pixels: Pixels, levels: ValueRange, collars: set[float], block_id: tuple[int, ...]
    ) -> Pixels:
        spans, at_edge = list[Span](), list[bool]()
        for place, sizes, length in zip(block_id, self.sizes, pixels.shape, strict=False):
            first = self.halo * (place > 0)
            spans.append(Span(slice(0, length), slice(first, first + sizes[place])))
            at_edge += [place == 0, place == len(sizes) - 1]
        pipeline, nodata = self.wanted.engine().pipeline, self.asked.nodata
        area, found = Area(pixels, _valid(pixels, nodata), None)[:, :], None
        if collars:
            measured = pixels[..., self.order]
            found = collar.collar_in(measured, area.footprint, at_edge, lambda: collars)
        height, width = (span.keep.stop - span.keep.start for span in spans)
        placement = Placement.whole(height, width, pipeline.info.scale)
        upscaler = Upscaler(pipeline, self.order, levels, nodata, self.asked.keep_means)
        patch = Patch(area, spans[0], spans[1], placement, found)
        return upscaler.start(patch, lambda _: None).result().pixels


def _chunks(length: int, asked: int, halo: int, multiple: int) -> tuple[int, ...]:
    """Equal but for the last, which must hold a halo."""
    side = round_up(max(int(np.clip(asked, *_SIDES)), halo), multiple)
    count, rest = divmod(length, side)
    if count and rest < max(1, halo):
        count, rest = count - 1, side + rest
    return (*[side] * count, rest)


def _valid(pixels: Pixels, nodata: float | None) -> Pixels:
    valid = np.isfinite(pixels) if nodata is None else np.isfinite(pixels) & (pixels != nodata)
    return gaps.merged(valid)


def _range_of(sample: Pixels, nodata: float | None, roles: BandRoles) -> ValueRange:
    valid = _valid(sample, nodata)
    return ValueRange.of_bands(sample, valid, roles.visible, are_colours=roles.are_colours)
