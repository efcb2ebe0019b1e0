"""A Dask array, or an xarray one, upscaled lazily."""

from os import PathLike
from typing import Any

import dask
import dask.array as da
import numpy as np

from rs_engine.cluster.engines import RemoteEngine
from rs_engine.cluster.labelled import bands_last, relabelled, stated_nodata
from rs_engine.config import DEFAULT_MODEL, EngineConfig
from rs_engine.errors import InputError
from rs_engine.pictures import gaps
from rs_engine.pictures.resample import repeated
from rs_engine.pictures.values import ValueRange
from rs_engine.pipeline.frames import check_frame
from rs_engine.pixels import Pixels, round_up

_SAMPLED_PIXELS = 1 << 20
_SIDES = (256, 1024)  # of a chunk: below, halos are much of the work; above, results are large


def upscale(
    array: Any,
    model: str | PathLike[str] = DEFAULT_MODEL,
    *,
    nodata: float | None = None,
    value_range: tuple[float, float] | None = None,
    **settings: Any,
) -> Any:
    """(H, W) or (H, W, C), or a DataArray with any order of its band, y and x.

    Nothing is computed until it is asked for. `settings` are Engine's.
    NaN and `nodata` keep their footprint.
    """
    if hasattr(array, "dims"):
        plain = bands_last(array)
        nodata = stated_nodata(array) if nodata is None else nodata
        large = upscale(plain.data, model, nodata=nodata, value_range=value_range, **settings)
        return relabelled(plain, large).transpose(*array.dims)
    wanted, info = RemoteEngine.of(EngineConfig(model, **settings))
    if info.task != "upscale":
        raise InputError(f"{model} is not an upscaler")
    array = da.asarray(array)
    check_frame(np.broadcast_to(np.zeros((), array.dtype), array.shape))
    pixels, scale = da.atleast_3d(array), wanted.config.output_scale or info.scale
    sizes = [
        _chunks(length, asked, info.halo, info.size_multiple)
        for length, asked in zip(pixels.shape[:2], pixels.chunksize, strict=False)
    ]
    pixels = pixels.rechunk((*sizes, -1))
    # One range for every chunk, or their edges would show.
    levels: Any = ValueRange(*(value_range or (0, 255)))
    if value_range is None and pixels.dtype != np.uint8:
        step = max(1, int((pixels.shape[0] * pixels.shape[1] / _SAMPLED_PIXELS) ** 0.5))
        levels = dask.delayed(_range_of)(pixels[::step, ::step], nodata)
    depth = {axis: info.halo * (len(sizes[axis]) > 1) for axis in (0, 1)} | {2: 0}
    large = da.map_blocks(
        _Chunk(wanted, nodata, info.halo, sizes),
        da.overlap.overlap(pixels, depth, "none", allow_rechunk=False),
        levels,
        chunks=(*(tuple(scale * size for size in each) for each in sizes), pixels.chunks[2]),
        meta=np.empty((0, 0, 0), pixels.dtype),
    )
    return large if array.ndim == 3 else large[..., 0]


class _Chunk:
    def __init__(
        self, wanted: RemoteEngine, nodata: float | None, halo: int, sizes: list[tuple[int, ...]]
    ) -> None:
        self._wanted, self._nodata, self._halo, self._sizes = wanted, nodata, halo, sizes

    def __call__(self, pixels: Pixels, levels: ValueRange, block_id: tuple[int, ...]) -> Pixels:
        rows, columns = (
            slice(first := self._halo * (place > 0), first + sizes[place])
            for place, sizes in zip(block_id, self._sizes, strict=False)
        )
        engine, valid, keep = self._wanted.engine(), _valid(pixels, self._nodata), (rows, columns)
        scale, has_gaps = engine.info.scale, not valid.all()
        if not valid[keep].any():
            return repeated(pixels[keep], scale)
        whole = gaps.filled(pixels, valid) if has_gaps else pixels
        pending = engine.pipeline.start_normalised(levels.normalise(whole), region=keep)
        result = levels.restore(pending.result(), whole[keep])
        gaps.restore(result, pixels[keep], valid[keep] if has_gaps else None, self._nodata)
        return result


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


def _range_of(sample: Pixels, nodata: float | None) -> ValueRange:
    return ValueRange.of(sample[np.broadcast_to(_valid(sample, nodata), sample.shape)])
