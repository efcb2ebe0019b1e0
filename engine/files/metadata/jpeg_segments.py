"""A JPEG's application segments: reading them, and coding those of a new file."""

import hashlib
import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

APP0, APP1, APP2, APP14, COMMENT = 0xE0, 0xE1, 0xE2, 0xEE, 0xFE
EXIF, XMP, ICC = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0", b"ICC_PROFILE\0"
EXTENDED_XMP = b"http://ns.adobe.com/xmp/extension/\0"
_SCAN, _FRAMES = 0xDA, set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_EXTENSION_HEAD = struct.Struct(">32sLL")  # the whole packet's digest and length; this part's place
_EXTENSION_BYTES = 65_400  # in a segment


class Segment(NamedTuple):
    marker: int
    content: bytes

    def coded(self) -> bytes:
        return struct.pack(">BBH", 0xFF, self.marker, len(self.content) + 2) + self.content

    @property
    def is_about_the_old_file(self) -> bool:
        """It says how that file's pixels are coded, or where in it further pictures lie."""
        kinds = ((APP0, b"JFIF"), (APP0, b"JFXX"), (APP2, b"MPF\0"), (APP14, b"Adobe"))
        return any(self.is_a(*kind) for kind in kinds)

    def is_a(self, marker: int, prefix: bytes) -> bool:
        return self.marker == marker and self.content.startswith(prefix)


def segments(file: BinaryIO) -> Iterator[Segment]:
    """All those before the pixels. Pillow would refuse a 12-bit file, and keeps one of each."""
    if file.read(2) != b"\xff\xd8":
        return
    previous = b""
    while (byte := file.read(1)) and not (previous == b"\xff" and byte[0] == _SCAN):
        if previous == b"\xff" and 0xC0 <= byte[0] < 0xFF:
            yield Segment(byte[0], file.read(max(0, int.from_bytes(file.read(2), "big") - 2)))
            byte = b""
        previous = byte


def bits_of(file: BinaryIO) -> int:
    return next((s.content[0] for s in segments(file) if s.marker in _FRAMES and s.content), 8)


def extended_xmp_in(found: Sequence[Segment]) -> bytes:
    parts = [s.content[len(EXTENDED_XMP) :] for s in found if s.is_a(APP1, EXTENDED_XMP)]
    parts.sort(key=lambda part: _EXTENSION_HEAD.unpack_from(part)[2])
    return b"".join(part[_EXTENSION_HEAD.size :] for part in parts)


def extended_xmp_segments(packet: bytes) -> Iterator[Segment]:
    for at in range(0, len(packet), _EXTENSION_BYTES):
        head = _EXTENSION_HEAD.pack(digest_of(packet), len(packet), at)
        yield Segment(APP1, EXTENDED_XMP + head + packet[at : at + _EXTENSION_BYTES])


def digest_of(packet: bytes) -> bytes:
    """By which the main XMP names its extension."""
    return hashlib.md5(packet, usedforsecurity=False).hexdigest().upper().encode()
