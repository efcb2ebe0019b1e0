"""Brings pixels of any dtype into a plan's range, and its results back into their units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rs_engine.errors import InputError
from rs_engine.pictures.resample import cells, copy_bands, strips
from rs_engine.pixels import DType, Pixels

_SAMPLES = 1 << 18
_LEAST_UNIT_CONTRAST = 1 / 16  # floats with less would drown in the network's own noise
_FAR_APART = 8  # times one band's own span, which is the most that a shared range may have


class BandGroup(NamedTuple):
    """A network's result for some bands. That of a band which went alone is grey."""

    pixels: Pixels
    is_grey: bool = False


@dataclass(frozen=True)
class ValueRange:
    """The values of black and white: one of each for all bands, or one for each band."""

    black: float | tuple[float, ...]
    white: float | tuple[float, ...]

    @classmethod
    def of(cls, values: Pixels) -> "ValueRange":
        """One range for all the values."""
        return cls(*_ends(values, averaged=False))

    @classmethod
    def of_bands(
        cls,
        pixels: Pixels,
        valid: Pixels | None = None,
        visible: Sequence[int] = (0, 1, 2),
        *,
        are_colours: bool = False,
        averaged: bool = False,
    ) -> "ValueRange":
        """A range for each band of (H, W, C). `averaged` pixels, an overview's, hide extremes.

        Three `visible` bands share one, if they `are_colours` or their own are not far apart.
        """
        if pixels.dtype == np.uint8:
            return cls(0, 255)
        count = pixels.shape[2]

        def values(bands: int | list[int]) -> Pixels:
            chosen = pixels[..., bands]
            known = None if valid is None else np.broadcast_to(valid, pixels.shape)[..., bands]
            return chosen if known is None else np.asarray(chosen[known])

        ends = {}
        if len(visible) == 3 <= count and (are_colours or not _far_apart([*map(values, visible)])):
            ends = dict.fromkeys(visible, _ends(values(list(visible)), averaged))
        return cls.each([ends.get(b) or _ends(values(b), averaged) for b in range(count)])

    @classmethod
    def each(cls, ends: Sequence[tuple[float, float]]) -> "ValueRange":
        """From black and white for each band."""
        return cls(*ends[0]) if len(set(ends)) == 1 else cls(*zip(*ends, strict=True))

    def of_band(self, band: int) -> tuple[float, float]:
        black, white = (x[band] if isinstance(x, tuple) else x for x in (self.black, self.white))
        return black, white

    def select(self, bands: Sequence[int]) -> "ValueRange":
        return self.each([self.of_band(band) for band in bands]) if bands else self

    def normalise(self, pixels: Pixels) -> Pixels:
        """As uint8, or as float32 in [0, 1]."""
        if self._is_native(pixels.dtype):
            return pixels
        unit = pixels.astype(self._exact(pixels.dtype))
        black, white = (np.array(end, unit.dtype) for end in (self.black, self.white))
        unit.clip(black, white, out=unit)
        unit -= black
        unit /= np.where(white > black, white - black, 1)
        return unit.astype(np.float32, copy=False)

    def restore(self, result: Pixels, source: Pixels) -> Pixels:
        """For the enlargement of the normalised (H, W, C) `source`. It may reuse `result`."""
        return self.restore_groups([BandGroup(result)], source, range(source.shape[2]))

    def restore_groups(
        self,
        groups: Sequence[BandGroup],
        source: Pixels,
        places: Sequence[int],
        empty: Callable[[tuple[int, ...], DType], Pixels] = np.empty,
    ) -> Pixels:
        """As `restore`, with each band of `source` moved to its place."""
        first, count, dtype = groups[0].pixels, len(places), source.dtype
        in_order = len(groups) == 1 and list(places) == list(range(count))
        as_it_is = in_order and first.shape[2] == count and first.dtype == dtype
        if as_it_is and (self._is_native(dtype) or (self.black, self.white) == (0, 1)):
            large = first
        else:
            large = empty((*first.shape[:2], count), dtype)
            for rows in strips(len(large), large.shape[1] * count):
                done = 0
                for pixels, is_grey in groups:
                    unit = mean_of_bands(pixels[rows])[..., None] if is_grey else pixels[rows]
                    own = range(done, done := done + unit.shape[2])
                    values = self.select(own)._in_units(unit, dtype)
                    if in_order:
                        large[rows] = values
                    else:
                        copy_bands(large[rows], values, places[own.start : own.stop])
        for i, place in enumerate(() if self._is_native(dtype) else places):
            _add_outliers(large[..., place : place + 1], source[..., i], *self.of_band(i))
        return large

    def _in_units(self, unit: Pixels, dtype: DType) -> Pixels:
        if unit.dtype == np.uint8:
            return unit
        exact, width = self._exact(dtype), unit.shape[1]
        # Along whole rows, since NumPy is slow along a short last axis.
        black, span = (
            np.tile(np.array(end, exact), (width, 1)) if np.ndim(end) else exact.type(end)
            for end in (self.black, np.subtract(self.white, self.black, dtype=float))
        )
        values = np.multiply(unit, span, dtype=exact)
        values += black
        return _fitted(values, dtype).astype(dtype, copy=False)

    def _is_native(self, dtype: DType) -> bool:
        return dtype == np.uint8 and (self.black, self.white) == (0, 255)

    def _exact(self, dtype: DType) -> DType:
        huge = np.abs([self.black, self.white]).max() > 1e30
        return np.result_type(dtype, np.float64 if huge else np.float32)


def usual_reflectance(dtype: DType) -> tuple[float, float]:
    """The values that stand for a reflectance of 0 and of 1, where a file does not say."""
    return 0, 1 if dtype.kind == "f" else 255 if dtype.itemsize == 1 else 10_000


def mean_of_bands(pixels: Pixels) -> Pixels:
    """(H, W), of uint8 or float32. Band by band: NumPy reduces a short last axis slowly."""
    bands, whole = pixels.shape[2], pixels.dtype == np.uint8
    if bands == 1:
        return pixels[..., 0]
    total = np.add(pixels[..., 0], pixels[..., 1], dtype=np.uint16 if whole else np.float32)
    for band in range(2, bands):
        total += pixels[..., band]
    return np.asarray((total + bands // 2) // bands if whole else total / bands, pixels.dtype)


def _ends(values: Pixels, averaged: bool) -> tuple[float, float]:
    """Black and white. A few extreme pixels must not squeeze the rest into a few levels."""
    if values.dtype == np.uint8 or not values.size:
        return 0, 255
    lowest, highest = float(values.min()), float(values.max())
    if not np.isfinite([lowest, highest]).all():
        raise InputError("the array holds NaN or infinity: fill those pixels first")
    in_unit = values.dtype.kind == "f" and lowest >= 0 and highest <= 1
    if in_unit and highest - lowest >= _LEAST_UNIT_CONTRAST:
        return 0, 1
    low, high = _bulk(values)
    if not (margin := (high - low) / 2):
        return lowest, highest
    if averaged:
        return max(low - 2 * margin, 0 if lowest >= 0 else -np.inf), high + 2 * margin
    return max(lowest, low - margin), min(highest, high + margin)


def _bulk(values: Pixels, samples: int = _SAMPLES) -> tuple[float, float]:
    """The ends of all but the rarest values."""
    # A stride that visits every band of the usual counts.
    sample = values.reshape(-1)[:: values.size // samples // 6 * 6 + 1].astype(float)
    # Saturation, and fill that nobody declared, can be common and yet far from the rest.
    inner = sample[(sample > values.min()) & (sample < values.max())]
    low, high = np.percentile(inner, [0.1, 99.9]) if inner.size else [np.median(sample)] * 2
    return float(low), float(high)


def _far_apart(bands: Sequence[Pixels]) -> bool:
    ends = np.array([_bulk(values, _SAMPLES // 16) for values in bands if values.size] or [(0, 0)])
    spans = ends[:, 1] - ends[:, 0]
    return bool(spans.any() and np.ptp(ends) > _FAR_APART * spans[spans > 0].min())


def _fitted(values: Pixels, dtype: DType) -> Pixels:
    """Floats, rounded and clipped in place so that they can be cast."""
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        # A 64-bit integer's limit rounds up as a float, and would wrap.
        highest = limits.max if limits.bits < 64 else np.nextafter(float(limits.max), 0)
        np.rint(values.clip(limits.min, highest, out=values), out=values)
    return values


def _add_outliers(large: Pixels, source: Pixels, black: float, white: float) -> None:
    """What the network never saw of one band, by slope-limited linear interpolation.

    That keeps each pixel's mean and a lone peak's height, and spreads nothing to its neighbours.
    """
    if black <= float(source.min()) and float(source.max()) <= white:
        return
    exact = source.astype(float)
    excess = exact - exact.clip(black, white)
    y, x = np.nonzero(excess)
    padded, own = np.pad(excess, 1, mode="edge"), excess[y, x]

    def slope(dy: int, dx: int) -> Pixels:
        behind = own - padded[y + 1 - dy, x + 1 - dx]
        ahead = padded[y + 1 + dy, x + 1 + dx] - own
        return np.asarray(ahead.clip(np.minimum(behind, 0), np.maximum(behind, 0)))[:, None, None]

    scale = len(large) // len(source)
    offsets = (np.arange(scale) + 0.5) / scale - 0.5
    ramps = slope(1, 0) * offsets[:, None] + slope(0, 1) * offsets
    squares = cells(large, scale)[..., 0]
    squares[y, :, x] = _fitted(squares[y, :, x] + own[:, None, None] + ramps, large.dtype)
