"""JPEG. A restart marker ends every row of blocks, so strips that are encoded apart can join."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from rs_engine.errors import OutputError, reported_as
from rs_engine.files.metadata.description import RECORD_KEY, Description
from rs_engine.files.metadata.jpeg_segments import COMMENT, EXIF, extended_xmp_segments
from rs_engine.files.write.contract import Part, PhotoFormat, Picture

_FRAME, _SCAN = 0xC0, 0xDA
_LAST_RESTART, _END = b"\xff\xd7", b"\xff\xd9"


class Jpeg(PhotoFormat):
    keeps_gaps, keeps_segments = False, True
    multiple = 64  # eight rows of blocks: the restart markers count to eight and start again
    least_size = 0.02

    def __init__(self, description: Description, target: Path) -> None:
        super().__init__(description, target)
        photo, (height, width) = description.photo, description.size
        record = f"{RECORD_KEY}: {description.record}".encode()
        metadata = {
            "exif": photo.exif and EXIF + photo.exif,
            "xmp": photo.xmp,
            "icc_profile": photo.icc,
            "comment": b"\n".join(filter(None, (photo.comment, record))),
        }
        row = Image.new("L" if len(description.colours) == 1 else "RGB", (width, 1))
        with reported_as(OutputError, f"{target} cannot hold the metadata"):
            coded = _encoded(row, metadata)
        self._head = bytearray(coded[: _segment(coded, _SCAN).stop])
        struct.pack_into(">H", self._head, _segment(coded, _FRAME).start + 5, height)
        # After EXIF and XMP, where their readers look first.
        others, at = (
            (*extended_xmp_segments(photo.extended_xmp), *photo.segments),
            _segment(coded, COMMENT).start,
        )
        self._head[at:at] = b"".join(segment.coded() for segment in others)

    def encode(self, picture: Picture, full_size: int) -> bytes:
        pixels = self._colours(picture)
        coded = _encoded(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), {})
        return coded[_segment(coded, _SCAN).stop : -len(_END)]

    def assemble(self, parts: list[list[Part]], scratch: Path) -> Iterator[bytes]:
        for i, (strip,) in enumerate(parts):
            yield _LAST_RESTART if i else bytes(self._head)
            yield strip.read()
        yield _END


def _encoded(image: Image.Image, metadata: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=95, subsampling=0, restart_marker_rows=1, **metadata)
    return file.getvalue()


def _segment(jpeg: bytes, marker: int) -> range:
    found = range(2)
    while jpeg[found.start + 1] != marker:
        found = range(
            found.stop, found.stop + 2 + struct.unpack_from(">H", jpeg, found.stop + 2)[0]
        )
    return found
