"""A raster or a photo as a picture: its bands, where it is valid, and its black and white."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from os import PathLike

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.io import DatasetReader
from rasterio.windows import Window

from rs_engine.errors import InputError, reported_as
from rs_engine.files.read import sampling
from rs_engine.files.read.area import Area
from rs_engine.files.read.bands import COLOURS, is_coverage, visible
from rs_engine.files.read.gdal import open_raster
from rs_engine.files.read.limits import check_header
from rs_engine.pictures.gaps import merged
from rs_engine.pictures.patterns import as_bytes
from rs_engine.pictures.values import ValueRange
from rs_engine.pixels import Pixels

_log = logging.getLogger(__name__)

_LEAST_SAMPLED_SHARE = 0.01
_TRUE_ALPHA_DRIVERS = ("PNG", "WEBP", "BMP")


class Scene:
    """`chosen` picks bands, counted from 1, and takes the first three for red, green and blue."""

    def __init__(self, raster: DatasetReader, name: str, chosen: Sequence[int] | None) -> None:
        check_header(raster, name, chosen or ())
        self.raster, self.name = raster, name
        self.height, self.width = int(raster.height), int(raster.width)
        self.meanings: dict[int, ColorInterp] = dict(
            zip(raster.indexes, raster.colorinterp, strict=True)
        )
        self.alpha = self._find_alpha()
        self.bands = [band for band in chosen or raster.indexes if band != self.alpha]
        if not self.bands:
            raise InputError(f"band {self.alpha} of {name} is its transparency: choose others")
        self.dtype = np.result_type(*(raster.dtypes[band - 1] for band in self.bands))
        if len(self.bands) >= len(COLOURS) and chosen:
            self.meanings = dict.fromkeys(self.meanings, ColorInterp.undefined)
            self.meanings |= dict(zip(self.bands, COLOURS, strict=False))
            self.meanings |= {self.alpha: ColorInterp.alpha} if self.alpha else {}
        names = [None if chosen else raster.descriptions[band - 1] for band in self.bands]
        self.visible = visible([self.meanings[band] for band in self.bands], names)
        flags = [set(raster.mask_flag_enums[band - 1]) for band in self.bands]
        self._reads_masks = any(not f & {MaskFlags.all_valid, MaskFlags.alpha} for f in flags)
        self._has_one_mask = all(MaskFlags.per_dataset in f for f in flags)
        # A mask that is neither an alpha band nor one value.
        self.has_mask = any(
            f <= {MaskFlags.per_dataset, MaskFlags.nodata} and f != {MaskFlags.nodata}
            for f in flags
        )
        declared = [raster.nodatavals[band - 1] for band in self.bands]
        if any(f >= {MaskFlags.per_dataset, MaskFlags.nodata} for f in flags):
            # Only the whole colour is nodata, and the mask has it.
            declared = [None] * len(declared)
        elif raster.driver == "SENTINEL2":
            declared = [0.0] * len(declared)  # it states this in its tags alone
        self._nodata_values = declared
        self.nodata: float | None = next((value for value in declared if value is not None), None)

    @cached_property
    def sample(self) -> Area:
        """From all over the scene, at a cost that does not grow with it."""
        parts = sampling.chips(self.height, self.width, len(self.bands))
        areas = [self.read(*part) for part in parts]
        if len(parts) > 1 and np.mean([a.footprint.mean() for a in areas]) < _LEAST_SAMPLED_SHARE:
            areas = [self.read(*sampling.reduced_whole(self.height, self.width, len(self.bands)))]
        valid = [
            np.broadcast_to(True if a.valid is None else a.valid, a.pixels.shape) for a in areas
        ]
        return Area(np.hstack([area.pixels for area in areas]), np.hstack(valid), None)

    @cached_property
    def value_range(self) -> ValueRange:
        return ValueRange(0, 255) if self.dtype == np.uint8 else ValueRange.of(self.sample.values())

    def read(
        self,
        window: Window | None = None,
        size: tuple[int, int] | None = None,
        resampling: Resampling = Resampling.nearest,
    ) -> Area:
        where = {"window": window, "out_shape": size, "resampling": resampling}
        with reported_as(InputError, f"{self.name} is truncated or damaged"):
            pixels = self._read_bands(self.bands, where)
            alpha = None if self.alpha is None else self._read_bands([self.alpha], where)
            tests = [] if alpha is None else [alpha != 0]
            if self._reads_masks:
                masks = self.raster.read_masks(
                    self.bands[:1] if self._has_one_mask else self.bands, **where
                )
                tests.append(masks.transpose(1, 2, 0) != 0)
        if self.nodata is not None:
            empty = pixels == np.array(self._nodata_values, float)
            if empty.any():
                pixels[empty] = self.nodata  # a GeoTIFF has one value for all bands
            tests.append(~empty)
        if self.dtype.kind == "f":
            tests.append(np.isfinite(pixels))
        valid = merged(np.logical_and.reduce(np.broadcast_arrays(*tests))) if tests else None
        return Area(pixels, None if valid is None or valid.all() else valid, alpha)

    def read_bytes(
        self,
        window: Window | None = None,
        size: tuple[int, int] | None = None,
        value_range: ValueRange | None = None,
    ) -> tuple[Pixels, Pixels]:
        """As the network sees it, in 8 bits, visible bands first; and where all are valid."""
        area = self.read(window, size, Resampling.cubic if window else Resampling.nearest)
        unit = (value_range or self.value_range).normalise(self.visible_first(area.pixels))
        pixels = unit if unit.dtype == np.uint8 else as_bytes(np.nan_to_num(unit))
        valid = area.footprint if area.valid is None else np.asarray(area.valid.all(axis=2))
        return np.ascontiguousarray(pixels), valid

    @cached_property
    def order(self) -> list[int]:
        return [*self.visible, *(i for i in range(len(self.bands)) if i not in self.visible)]

    def visible_first(self, pixels: Pixels) -> Pixels:
        return pixels if self.order == sorted(self.order) else pixels[..., self.order]

    def check_is_whole(self) -> None:
        """A truncated file has lost its last pixels."""
        self.read(Window(self.width - 1, self.height - 1, 1, 1))

    def _read_bands(self, bands: list[int], where: dict[str, object]) -> Pixels:
        raster = self.raster
        if len({raster.dtypes[band - 1] for band in bands}) == 1:
            planes: Pixels = raster.read(bands, **where)
        else:
            planes = np.stack([raster.read(band, **where) for band in bands])
        bits = int(raster.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))
        if raster.driver == "PNG" and bits < 8:
            planes *= 255 // (2**bits - 1)
        return planes.transpose(1, 2, 0)

    def _find_alpha(self) -> int | None:
        tagged = [band for band, meaning in self.meanings.items() if meaning == ColorInterp.alpha]
        alpha = None
        for band in tagged:
            if alpha is None and (self.raster.driver in _TRUE_ALPHA_DRIVERS or self._covers(band)):
                alpha = band
            else:
                _log.warning("band %d of %s is tagged as alpha, but holds data", band, self.name)
                self.meanings[band] = ColorInterp.undefined
        return alpha

    def _covers(self, band: int) -> bool:
        parts = sampling.chips(self.height, self.width, 1)
        with reported_as(InputError, f"{self.name} is truncated or damaged"):
            values = [self.raster.read(band, window=part, out_shape=size) for part, size in parts]
        return is_coverage(np.hstack(values))


@contextmanager
def open_scene(source: str | PathLike[str], bands: Sequence[int] | None = None) -> Iterator[Scene]:
    with open_raster(source) as raster:
        yield Scene(raster, str(source), bands)
