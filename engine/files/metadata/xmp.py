"""Restates the XMP values that count pixels. Only their numbers change."""

import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from rs_engine.files.metadata.georeference import Grid

_log = logging.getLogger(__name__)

Rule: TypeAlias = Callable[[list[float]], Sequence[float]]
"""From a tag's numbers to the new ones. Any that it leaves off the end stay as they are."""

_NUMBER = re.compile(rb"[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?")
# An attribute or an element, with the date that DewarpData starts with; then its value or list.
_TAG = rb"""(:(?:%s)(?:\s*=\s*["']|>)\s*(?:[\d-]+;)?)((?:\s*</?rdf:(?:Seq|li)>|[^<"'])*)"""
_UNITS = re.compile(rb""":PerspectiveFocalLengthUnits(?:\s*=\s*["']|>)\s*(\w+)""")
_WIDEST_LENS = 0.4  # focal lengths in a picture's width: a smaller number is in millimetres


def xmp_on(
    grid: Grid, xmp: bytes, source_size: tuple[int, int], pixels_a_mm: float | None = None
) -> bytes:
    """`source_size` is the whole photo's height and width."""
    for names, rule in _rules(grid, xmp, source_size, pixels_a_mm).items() if xmp else ():
        xmp = re.sub(_TAG % names, partial(_changed, rule), xmp)
    if grid.top and b":RadiometricCalibration" in xmp:
        _log.warning("the radiometric row terms count from the photo's top, which is cut away")
    return xmp


def _rules(
    grid: Grid, xmp: bytes, source_size: tuple[int, int], pixels_a_mm: float | None
) -> dict[bytes, Rule]:
    (height, width), scale, (old_height, old_width) = grid.output_size, grid.scale, source_size

    def each(*changes: Callable[[float], float]) -> Rule:
        return lambda values: [change(v) for change, v in zip(changes, values, strict=False)]

    def lengths(values: list[float]) -> list[float]:
        return [value * scale for value in values]

    def homography(values: list[float]) -> list[float]:
        """Between two photos that are both enlarged."""
        finer = np.array([[scale, 0, grid.column(0)], [0, scale, grid.row(0)], [0, 0, 1]])
        if len(values) != finer.size:
            return []
        return list((finer @ np.reshape(values, (3, 3)) @ np.linalg.inv(finer)).ravel())

    def dewarp(values: list[float]) -> list[float]:
        """Two focal lengths, and the principal point's way from the centre."""
        from_centre = each(
            lambda x: grid.column(old_width / 2 + x) - width / 2,
            lambda y: grid.row(old_height / 2 + y) - height / 2,
        )
        return [*lengths(values[:2]), *from_centre(values[2:])]

    def focal_length(values: list[float]) -> list[float]:
        """Pix4D defines it in millimetres; MicaSense writes pixels, unless it states the unit."""
        if units := _UNITS.search(xmp):
            return [] if units[1] == b"mm" else lengths(values)
        return lengths(values) if values and values[0] > _WIDEST_LENS * old_width else []

    def in_mm(cut: float) -> Callable[[float], float]:
        return lambda value: value - cut / pixels_a_mm if pixels_a_mm else value

    def in_panorama(cut: float) -> Rule:
        return each(lambda value: round((value + cut) * scale))

    return {
        # EXIF and TIFF
        rb"PixelXDimension|ImageWidth|CroppedAreaImageWidthPixels": each(lambda _: width),
        rb"PixelYDimension|ImageLength|ImageHeight": each(lambda _: height),
        rb"FocalPlane[XY]Resolution": lambda values: lengths(values[:1]),
        # DJI
        rb"CalibratedFocalLength|RelativeOpticalCenter[XY]": lengths,
        rb"CalibratedOpticalCenterX": each(grid.column),
        rb"CalibratedOpticalCenterY": each(grid.row),
        rb"DewarpData": dewarp,
        rb"CalibratedHMatrix|DewarpHMatrix": homography,
        # A polynomial in the distance from the centre, starting at its first power.
        rb"VignettingData|VignettingPolynomial": lambda values: [
            value / scale**power for power, value in enumerate(values, 1)
        ],
        # Pix4D's namespace, which MicaSense and Parrot write
        rb"VignettingCenter": each(grid.column, grid.row),
        rb"PerspectiveFocalLength": focal_length,
        rb"PrincipalPoint": each(in_mm(grid.left), in_mm(grid.top)),
        rb"FisheyeAffineMatrix": lengths,
        # MicaSense: a gain, then two terms that are multiplied by the row.
        rb"RadiometricCalibration": lambda v: [*v[:1], *(term / scale for term in v[1:3])],
        # Google's photo spheres
        rb"CroppedAreaImageHeightPixels": each(lambda _: height),
        rb"FullPano(?:Width|Height)Pixels": in_panorama(0),
        rb"CroppedAreaLeftPixels|LargestValidInteriorRectLeft": in_panorama(grid.left),
        rb"CroppedAreaTopPixels|LargestValidInteriorRectTop": in_panorama(grid.top),
        rb"LargestValidInteriorRect(?:Width|Height)": in_panorama(0),
    }


def _changed(rule: Rule, found: re.Match[bytes]) -> bytes:
    values = rule([float(number) for number in _NUMBER.findall(found[2])])
    remaining = iter(values)

    def change(number: re.Match[bytes]) -> bytes:
        if (value := next(remaining, None)) in (None, float(number[0])):
            return number[0]
        return f"{value:{'+' * number[0].startswith(b'+')}.12g}".encode()

    return found[1] + _NUMBER.sub(change, found[2])
