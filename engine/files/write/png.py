"""PNG in 8 or 16 bits. Each strip ends on a flush, so strips that are deflated apart can join."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from isal import isal_zlib
from PIL.PngImagePlugin import PngInfo

from rs_engine.files.metadata.description import RECORD_KEY
from rs_engine.files.write.contract import Part, PhotoFormat, Picture
from rs_engine.pictures.resample import strips

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_ZLIB_HEAD, _LAST_BLOCK, _ADLER_BASE = b"\x78\x01", b"\x03\x00", 65521
_COLOUR_TYPES, _INDEXED = {1: 0, 2: 4, 3: 2, 4: 6}, 3
_UNFILTERED, _LESS_ROW_ABOVE = 0, 2
_STRIP_FACTS = struct.Struct("<LQ")  # checksum and length, before deflating


class Png(PhotoFormat):
    dtypes = (np.uint8, np.uint16)
    least_size = 0.2

    def encode(self, picture: Picture, full_size: int) -> list[bytes]:
        pixels = self._with_alpha(picture) if self._has_alpha else self._colours(picture)
        rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">"))
        rows = rows.reshape(len(rows), -1).view(np.uint8)
        deflater, checksum, data = isal_zlib.compressobj(1, wbits=-zlib.MAX_WBITS), 1, []
        for part in strips(len(rows), rows.shape[1]):
            filtered = np.empty((part.stop - part.start, 1 + rows.shape[1]), np.uint8)
            filtered[:, 0], first = _LESS_ROW_ABOVE, int(not part.start)
            above = rows[part.start + first - 1 : part.stop - 1]
            np.subtract(rows[part][first:], above, out=filtered[first:, 1:])
            if first:
                filtered[0, 0], filtered[0, 1:] = _UNFILTERED, rows[0]
            data.append(deflater.compress(flat := filtered.data.cast("B")))
            checksum = isal_zlib.adler32(flat, checksum)
        facts = _STRIP_FACTS.pack(checksum, rows.size + len(rows))
        return [facts, *_chunk_parts(b"IDAT", [*data, deflater.flush(zlib.Z_SYNC_FLUSH)])]

    def assemble(self, parts: list[list[Part]], scratch: Path) -> Iterator[bytes]:
        yield _SIGNATURE + b"".join(_chunk(*chunk) for chunk in self._head())
        low, high = 1, 0
        for (strip,) in parts:
            checksum, length = _STRIP_FACTS.unpack(strip.read(_STRIP_FACTS.size))
            high = (high + (checksum >> 16) + length * (low - 1)) % _ADLER_BASE
            low = (low + (checksum & 0xFFFF) - 1) % _ADLER_BASE
            yield strip._replace(start=strip.start + _STRIP_FACTS.size).read()
        yield _chunk(b"IDAT", _LAST_BLOCK + struct.pack(">HH", high, low)) + _chunk(b"IEND", b"")

    @property
    def _has_alpha(self) -> bool:
        return self.description.alpha is not None or self.description.has_mask

    def _head(self) -> Iterator[tuple[bytes, bytes]]:
        description, photo = self.description, self.description.photo
        (height, width), bands = description.size, len(description.colours)
        palette = None if self._has_alpha or description.dtype != np.uint8 else description.palette
        kind = _INDEXED if palette else _COLOUR_TYPES[bands + self._has_alpha]
        yield b"IHDR", struct.pack(">LLBB3x", width, height, 8 * description.dtype.itemsize, kind)
        if photo.icc:
            yield b"iCCP", b"ICC profile\0\0" + zlib.compress(photo.icc)
        elif "srgb" in photo.png:
            yield b"sRGB", bytes([photo.png["srgb"]])
        for name, key in ((b"gAMA", "gamma"), (b"cHRM", "chromaticity")):
            if key in photo.png:
                yield name, np.rint(np.multiply(photo.png[key], 1e5)).astype(">u4").tobytes()
        if palette:
            yield b"PLTE", palette.entries[:, :3].tobytes()
            shown = palette.entries[:, 3] * (np.arange(len(palette.entries)) != description.nodata)
            if shown.min() < 255:
                yield b"tRNS", shown.tobytes()
        elif description.nodata is not None and not self._has_alpha:
            yield b"tRNS", np.full(bands, description.nodata).astype(">u2").tobytes()
        if photo.exif:
            yield b"eXIf", photo.exif
        texts = PngInfo()
        for key, text in (photo.png | {RECORD_KEY: description.record}).items():
            if isinstance(text, str):
                texts.add_text(key, text)
        if photo.xmp:
            texts.add_itxt("XML:com.adobe.xmp", photo.whole_xmp)
        yield from (chunk[:2] for chunk in texts.chunks)
        yield b"IDAT", _ZLIB_HEAD


def _chunk(name: bytes, data: bytes) -> bytes:
    return b"".join(_chunk_parts(name, [data]))


def _chunk_parts(name: bytes, data: list[bytes]) -> list[bytes]:
    checksum = isal_zlib.crc32(name)
    for part in data:
        checksum = isal_zlib.crc32(part, checksum)
    return [struct.pack(">L", sum(map(len, data))), name, *data, struct.pack(">L", checksum)]
