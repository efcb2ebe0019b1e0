"""PNG in 8 or 16 bits. Each strip ends on a flush, so strips that are deflated apart can join."""

import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL.PngImagePlugin import PngInfo, putchunk

from rs_engine.files.metadata.description import RECORD_KEY
from rs_engine.files.write.contract import PhotoFormat, Picture

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_ZLIB_HEAD, _LAST_BLOCK, _ADLER_BASE = b"\x78\x01", b"\x03\x00", 65521
_COLOUR_TYPES, _INDEXED = {1: 0, 2: 4, 3: 2, 4: 6}, 3
_UNFILTERED, _LESS_ROW_ABOVE = 0, 2
_STRIP_FACTS = struct.Struct("<LQ")  # checksum and length, before deflating


class Png(PhotoFormat):
    dtypes = (np.uint8, np.uint16)
    least_size = 0.2

    def encode(self, picture: Picture, full_size: int) -> bytes:
        pixels = self._with_alpha(picture) if self._has_alpha else self._colours(picture)
        rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">"))
        rows = rows.reshape(len(rows), -1).view(np.uint8)
        filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
        filtered[0, 0], filtered[0, 1:], filtered[1:, 0] = _UNFILTERED, rows[0], _LESS_ROW_ABOVE
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
        deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
        data = deflater.compress(filtered.data) + deflater.flush(zlib.Z_SYNC_FLUSH)
        return _STRIP_FACTS.pack(zlib.adler32(filtered.data), filtered.size) + _chunk(b"IDAT", data)

    def assemble(self, parts: list[list[Path]], scratch: Path) -> Iterator[bytes]:
        yield _SIGNATURE + b"".join(_chunk(*chunk) for chunk in self._head())
        low, high = 1, 0
        for (strip,) in parts:
            data = strip.read_bytes()
            checksum, length = _STRIP_FACTS.unpack_from(data)
            high = (high + (checksum >> 16) + length * (low - 1)) % _ADLER_BASE
            low = (low + (checksum & 0xFFFF) - 1) % _ADLER_BASE
            yield data[_STRIP_FACTS.size :]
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
    file = io.BytesIO()
    putchunk(file, name, data)
    return file.getvalue()
