"""A raster or a photo as a picture: its bands, where it is valid, and its black and white."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.io import DatasetReader
from rasterio.windows import Window

from rs_engine.config import FileOptions
from rs_engine.errors import InputError, reported_as
from rs_engine.files.read import classes, sampling
from rs_engine.files.read.area import Area
from rs_engine.files.read.gdal import local_files, open_raster, open_url
from rs_engine.files.read.limits import check_header
from rs_engine.files.read.location import Location
from rs_engine.files.read.urls import is_url, public_name
from rs_engine.pictures import collar
from rs_engine.pictures.bands import BandRoles, common_name, short_name
from rs_engine.pictures.gaps import merged
from rs_engine.pictures.patterns import as_bytes
from rs_engine.pictures.values import ValueRange, usual_reflectance
from rs_engine.pixels import Pixels
from rs_engine.system.libraries import cores

_log = logging.getLogger(__name__)

COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_LEAST_SAMPLED_SHARE = 0.01
_TRUE_ALPHA_DRIVERS = ("PNG", "WEBP", "BMP")
_CHIP_SIDE = 256  # of the full-size pixels that join an overview in a sample
_AS_IT_IS = FileOptions()


class Scene:
    """A raster as `options` ask for it. Of chosen bands, the first three are red, green and blue.

    `bands` are the raster's numbers for the bands of what `read` gives, which leaves alpha apart.
    """

    def __init__(self, raster: DatasetReader, name: str, options: FileOptions = _AS_IT_IS) -> None:
        self.raster, self.name = raster, name
        self.path = Path(name) if os.path.isfile(name) else None  # noqa: PTH113
        self.height, self.width = int(raster.height), int(raster.width)
        chosen = [] if options.bands in (None, "all") else self._numbers(options.bands or ())
        check_header(raster, name, chosen)
        self.location = Location.of(raster, self.path)
        self.alpha, self.opaque, self._has_blank_alpha = self._find_alpha()
        self.bands: list[int] = [band for band in chosen or raster.indexes if band != self.alpha]
        if not self.bands:
            raise InputError(f"band {self.alpha} of {name} is its transparency: choose others")
        self.dtype = np.result_type(*(raster.dtypes[band - 1] for band in self.bands))
        self.categories = classes.category_tables(raster)
        self.palette = classes.Palette.of(raster, self.bands[0])
        exact = self._class_bands(options.class_bands)
        self._find_gaps(options.nodata)
        self.meanings = [raster.colorinterp[band - 1] for band in self.bands]
        # Whether its pixels are the colours of its palette, and not its own values.
        self.is_expanded = bool(self.palette and len(self.bands) == 1 and not exact)
        if self.palette and self.is_expanded:
            self._expand(self.palette)
        self._assign_roles(exact, in_order=len(chosen) >= len(COLOURS))

    @property
    def visible(self) -> list[int]:
        return list(self.roles.visible)

    @cached_property
    def files(self) -> list[Path]:
        """All the local ones that it is read from."""
        if is_url(self.name):
            return []
        return list(dict.fromkeys([*local_files(self.raster), *filter(None, [self.path])]))

    @cached_property
    def sample(self) -> Area:
        """From all over the scene, in one row, at a cost that does not grow with it."""
        parts = sampling.parts(self.raster, len(self.bands))
        areas = [self.read(*part) for part in parts]
        if len(parts) > 1 and np.mean([a.footprint.mean() for a in areas]) < _LEAST_SAMPLED_SHARE:
            areas = [self.read(*sampling.reduced_whole(self.height, self.width, len(self.bands)))]
        return Area.pooled(areas)

    @cached_property
    def value_range(self) -> ValueRange:
        return self.range_for(Window(0, 0, self.width, self.height))

    def range_for(self, window: Window) -> ValueRange:
        """The scene's. An overview hides fine texture, so the middle of `window` joins that."""
        if self.dtype == np.uint8:
            return ValueRange(0, 255)
        sample, averaged = self.sample, bool(sampling.overview(self.raster, len(self.bands)))
        if averaged:
            width, height = min(window.width, _CHIP_SIDE), min(window.height, _CHIP_SIDE)
            left = window.col_off + (window.width - width) // 2
            top = window.row_off + (window.height - height) // 2
            sample = Area.pooled([sample, self.read(Window(left, top, width, height))])
        known = self.roles.are_colours
        return ValueRange.of_bands(
            sample.pixels, sample.valid, self.visible, are_colours=known, averaged=averaged
        )

    @property
    def reflectance_range(self) -> ValueRange:
        """The values that stand for a reflectance of 0 and of 1."""
        raster, ends = self.raster, []
        for band in self.bands:
            scale, offset = raster.scales[band - 1], raster.offsets[band - 1]
            tags, (black, white) = raster.tags(band), usual_reflectance(self.dtype)
            # Sentinel-2 has stated an offset in its tags since 2022.
            added = float(tags.get("BOA_ADD_OFFSET") or tags.get("RADIO_ADD_OFFSET") or 0)
            stated = -offset / scale, (1 - offset) / scale
            ends.append(stated if 0 < scale < 1 else (black - added, white - added))
        return ValueRange.each(ends)

    @cached_property
    def collar_values(self) -> set[float]:
        height, width = (min(side, collar.CORNER_SIDE) for side in (self.height, self.width))
        corners = [
            self.read(Window(left, top, width, height))[::down, ::across]
            for top, down in ((0, 1), (self.height - height, -1))
            for left, across in ((0, 1), (self.width - width, -1))
        ]
        patches = (area.bands(self.roles.measured) for area in corners)
        return collar.collar_values([area.pixels for area in patches if area.footprint[0, 0]])

    def read(
        self,
        window: Window | None = None,
        size: tuple[int, int] | None = None,
        resampling: Resampling = Resampling.nearest,
    ) -> Area:
        resampling = Resampling.nearest if self.palette else resampling
        where = {"window": window, "out_shape": size, "resampling": resampling}
        with self._reading():
            pixels, alpha = self._read_pixels(where)
            is_filler = self._has_blank_alpha and alpha is not None and not alpha.any()
            tests = [] if alpha is None or is_filler else [alpha != 0]
            if self._reads_masks:
                masks = self.raster.read_masks(
                    self.bands[:1] if self._has_one_mask else self.bands, **where
                )
                tests.append(masks.transpose(1, 2, 0) != 0)
        if self.nodata is not None:
            empty = pixels == self._nodata_values
            if len(set(self._nodata_values.tolist())) > 1:
                for place in self.roles.measured:  # a GeoTIFF has one value for all bands
                    pixels[..., place][empty[..., place]] = self.nodata
            tests.append(~empty)
        if self.dtype.kind == "f":
            tests.append(np.isfinite(pixels))
        valid = merged(np.logical_and.reduce(np.broadcast_arrays(*tests))) if tests else None
        return Area(pixels, None if valid is None or valid.all() else valid, alpha)

    def blank(self, window: Window) -> Area:
        """What stands in for a part that need not be read."""
        size = window.height, window.width
        pixels, empty = np.zeros((*size, len(self.bands)), self.dtype), np.zeros((*size, 1), bool)
        return Area(pixels, empty, None if self.alpha is None else empty.view(np.uint8))

    def read_bytes(
        self,
        window: Window | None = None,
        size: tuple[int, int] | None = None,
        value_range: ValueRange | None = None,
    ) -> tuple[Pixels, Pixels]:
        """As the network sees it, in 8 bits, visible bands first; and where all are valid."""
        area = self.read(window, size, Resampling.cubic if window else Resampling.nearest)
        order = self.roles.order() or self.visible
        area = area.bands(order)
        unit = (value_range or self.value_range).select(order).normalise(area.pixels)
        pixels = unit if unit.dtype == np.uint8 else as_bytes(np.nan_to_num(unit))
        valid = area.footprint if area.valid is None else np.asarray(area.valid.all(axis=2))
        return np.ascontiguousarray(pixels), valid

    def check_is_whole(self) -> None:
        """A truncated file has lost its last pixels."""
        if not is_url(self.name):
            self.read(Window(self.width - 1, self.height - 1, 1, 1))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with reported_as(InputError, f"{self.name} is truncated, damaged or out of reach"):
            yield

    def _read_pixels(self, where: dict[str, object]) -> tuple[Pixels, Pixels | None]:
        """The bands, and any alpha."""
        if self.palette and self.is_expanded:
            index = self._read_bands(self.bands[:1], where)[..., 0]
            pixels = self.palette.colours.take(index, 0, mode="clip")
            if self.alpha == self.bands[0]:
                return pixels, self.palette.entries[:, 3:].take(index, 0, mode="clip")
        else:
            pixels = self._read_bands(self.bands, where)
        return pixels, None if self.alpha is None else self._read_bands([self.alpha], where)

    def _read_bands(self, bands: list[int], where: dict[str, object]) -> Pixels:
        raster = self.raster
        if len({raster.dtypes[band - 1] for band in bands}) == 1:
            planes: Pixels = raster.read(bands, **where)
        else:
            planes = np.stack([raster.read(band, **where) for band in bands])
        if raster.driver == "PNG" and not self.palette:
            bits = int(raster.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))
            planes *= max(1, 255 // (2**bits - 1))
        return planes.transpose(1, 2, 0)

    def _numbers(self, bands: Sequence[int | str]) -> list[int]:
        """Of bands that are given by number, by description or by common name."""
        named = {short_name(text): n for n, text in enumerate(self.raster.descriptions, 1) if text}
        known = {self._common_name(number): number for number in named.values()} | named
        for band in bands:
            if isinstance(band, str) and short_name(band) not in known:
                listed = ", ".join(named) or "none"
                raise InputError(f"{self.name} has no band named {band}: its names are {listed}")
        return [known[short_name(band)] if isinstance(band, str) else band for band in bands]

    def _common_name(self, band: int) -> str:
        stated = self.raster.get_tag_item("common_name", bidx=band)
        return common_name(stated or self.raster.descriptions[band - 1])

    def _class_bands(self, stated: Sequence[int | str] | None) -> list[int]:
        """Their places."""
        if stated is None:
            numbers = list(filter(self._holds_classes, self.bands))
        elif stated in ("all", "none"):
            numbers = self.bands if stated == "all" else []
        else:
            numbers = self._numbers(stated)
            check_header(self.raster, self.name, numbers)
        return [place for place, band in enumerate(self.bands) if band in numbers]

    def _holds_classes(self, band: int) -> bool:
        if band in self.categories or classes.is_named_for_classes(self.raster, band, self.name):
            return True
        if self.raster.colorinterp[band - 1] != ColorInterp.palette:
            return False
        if len(self.bands) > 1 or not self.palette:
            return True
        return self.palette.holds_classes(self._sample_of(band), bool(self.location))

    def _find_gaps(self, stated: float | None) -> None:
        raster = self.raster
        every = raster.mask_flag_enums
        flags = [set(every[band - 1]) for band in self.bands]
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
        # GDAL takes a float near nodata for nodata, and only its masks tell which.
        is_near = self.dtype.kind == "f" and any(MaskFlags.nodata in f for f in flags)
        self._reads_masks = self.has_mask or is_near
        self._has_one_mask = all(MaskFlags.per_dataset in f for f in flags)
        self._nodata_values = np.array(declared, float)
        self.nodata: float | None = next((value for value in declared if value is not None), None)
        if stated is not None:
            limits = None if self.dtype.kind == "f" else np.iinfo(self.dtype)
            if limits and not (limits.min <= stated <= limits.max and stated == int(stated)):
                raise InputError(f"{self.name} holds {self.dtype}, so {stated:g} is never in it")
            if self.nodata is not None and not np.isclose(self.nodata, stated, equal_nan=True):
                raise InputError(f"{self.name} has its own nodata, {self.nodata:g}: drop --nodata")
            self.nodata = float(self.dtype.type(stated))
            self._nodata_values = np.full(len(declared), self.nodata)

    def _expand(self, palette: classes.Palette) -> None:
        count, self.dtype = palette.colours.shape[1], palette.colours.dtype
        self.bands *= count
        self.meanings = list(COLOURS) if count > 1 else [ColorInterp.gray]
        if self.nodata is not None and palette.is_ramp:
            self.nodata = float(palette.colours[int(self.nodata), 0])
            self._nodata_values = np.array([self.nodata])
            return
        if self.nodata is not None and 0 <= self.nodata < len(palette.entries):
            palette.entries[int(self.nodata), 3] = 0
        self.nodata = None
        if self.alpha is None and palette.entries[:, 3].min() < 255:
            self.alpha, self.opaque = self.bands[0], 255

    def _assign_roles(self, exact: list[int], *, in_order: bool) -> None:
        names = tuple(self._common_name(band) for band in self.bands)
        measured = [place for place in range(len(names)) if place not in exact]
        if in_order and len(measured) >= len(COLOURS):
            tags = dict(zip(measured, COLOURS, strict=False))
            self.meanings = [tags.get(i, ColorInterp.undefined) for i in range(len(names))]
            self.roles = BandRoles(names, tuple(tags), True, tuple(exact), are_chosen=True)
            return
        self.meanings = [
            ColorInterp.undefined if meaning == ColorInterp.alpha else meaning
            for meaning in self.meanings
        ]
        tagged = [self.meanings.index(colour) for colour in COLOURS if colour in self.meanings]
        self.roles = BandRoles.of(names, exact, tagged)

    def _find_alpha(self) -> tuple[int | None, float, bool]:
        """Its number, the value of opaque, and whether it seems to be 0 everywhere."""
        found: tuple[int | None, float, bool] = None, 0, False
        for band, meaning in enumerate(self.raster.colorinterp, 1):
            if meaning != ColorInterp.alpha:
                continue
            values = self._sample_of(band)
            is_true = self.raster.driver in _TRUE_ALPHA_DRIVERS or classes.is_coverage(values)
            if found[0] is None and is_true:
                found = band, float(values.max()), not values.any()
            else:
                _log.warning("band %d of %s is tagged as alpha, but holds data", band, self.name)
        return found

    def _sample_of(self, band: int) -> Pixels:
        with self._reading():
            parts = sampling.parts(self.raster, 1)
            return np.hstack([self.raster.read(band, window=w, out_shape=s) for w, s in parts])


@contextmanager
def open_scene(source: str | PathLike[str], options: FileOptions = _AS_IT_IS) -> Iterator[Scene]:
    name = fspath(source)
    by_name = any(isinstance(band, str) for band in options.bands or ())
    with (
        open_url(name)
        if is_url(name)
        else open_raster(name, all_bands=by_name, GDAL_NUM_THREADS=cores())
    ) as raster:
        yield Scene(raster, public_name(name), options)
