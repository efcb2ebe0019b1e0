"""Restates the EXIF values that count pixels, so that photogrammetry finds the same view."""

import struct
from fractions import Fraction

from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from PIL.Image import Exif

from rs_engine.files.metadata.georeference import Grid

_SHORT, _LONG = 3, 4
_FORMS = {_SHORT: "H", _LONG: "L", 5: "LL", 10: "ll", 11: "f", 12: "d"}  # by TIFF's types
_ENTRY_BYTES = 12
_SUBJECT_AREA = 0x9214
_MILLIMETRES = {2: 25.4, 3: 10, 4: 1, 5: 0.001}  # by EXIF's units


def exif_on(grid: Grid, exif: bytes, *, cropped: bool) -> bytes:
    """Changed in place: maker notes and the thumbnail hold offsets, which a rewrite would break."""
    data, order = bytearray(exif), "<" if exif.startswith(b"II") else ">"
    height, width = grid.output_size
    sizes = {Tag.ImageWidth: width, Tag.ExifImageWidth: width}
    sizes |= {Tag.ImageLength: height, Tag.ExifImageHeight: height}
    if cropped:
        sizes[Tag.FocalLengthIn35mmFilm] = 0  # unknown: it stands for the whole frame's view

    def entries(directory: int) -> dict[int, tuple[int, ...]]:
        """By tag: its place, type, count, and value or pointer."""
        count = number(directory, "H")
        places = range(directory + 2, directory + 2 + count * _ENTRY_BYTES, _ENTRY_BYTES)
        fields = (struct.unpack_from(order + "HHLL", data, at) for at in places)
        return {tag: (at, *rest) for at, (tag, *rest) in zip(places, fields, strict=True)}

    def number(at: int, form: str = "L") -> int:
        return int(struct.unpack_from(order + form, data, at)[0])

    first, link = entries(number(4)), number(4) + 2 + number(number(4), "H") * _ENTRY_BYTES
    if cropped and number(link):  # the thumbnail would show what was cut away
        thumbnail = entries(number(link))
        if Tag.JpegIFOffset in thumbnail and Tag.JpegIFByteCount in thumbnail:
            start, length = thumbnail[Tag.JpegIFOffset][3], thumbnail[Tag.JpegIFByteCount][3]
            data[start : start + length] = bytes(len(data[start : start + length]))
        data[link : link + 4] = bytes(4)
    camera = entries(first[Tag.ExifOffset][3]) if Tag.ExifOffset in first else {}
    for tag, (at, kind, count, pointer) in (*first.items(), *camera.items()):
        if tag in sizes:
            size = sizes[Tag(tag)]
            kind = _SHORT if kind == _SHORT and size < 1 << 16 else _LONG
            struct.pack_into(f"{order}HL{_FORMS[kind]}", data, at + 2, kind, 1, size)
        elif tag in (Tag.FocalPlaneXResolution, Tag.FocalPlaneYResolution) and kind in _FORMS:
            form = struct.Struct(order + _FORMS[kind])
            place = pointer if form.size > 4 else at + 8
            # From the original, since both tags may point at one value.
            form.pack_into(data, place, *_times(grid.scale, *form.unpack_from(exif, place)))
        elif tag in (_SUBJECT_AREA, Tag.SubjectLocation) and kind == _SHORT and 2 <= count <= 4:
            place, form = at + 8 if count == 2 else pointer, struct.Struct(f"{order}{count}H")
            x, y, *extent = form.unpack_from(data, place)
            moved = grid.column(x), grid.row(y), *(side * grid.scale for side in extent)
            form.pack_into(data, place, *(min(max(int(v), 0), 65535) for v in moved))
    return bytes(data)


def _times(factor: float, value: float, divisor: int | None = None) -> tuple[float, ...]:
    if not divisor:
        return (value * factor,) if divisor is None else (value, divisor)
    exact = Fraction(int(value), divisor) * Fraction(factor)
    # Both terms must fit in 31 bits.
    return exact.limit_denominator(max(1, 2**31 // (abs(int(exact)) + 2))).as_integer_ratio()


def pixels_a_mm(exif: bytes) -> float | None:
    """On the sensor."""
    tags = Exif()
    tags.load(exif)
    camera = tags.get_ifd(IFD.Exif)
    unit = _MILLIMETRES.get(camera.get(Tag.FocalPlaneResolutionUnit, 2))
    return float(camera.get(Tag.FocalPlaneXResolution, 0)) / unit if unit else None
