"""JPEG. A restart marker ends every row of blocks, so strips that are encoded apart can join."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rs_engine.errors import OutputError, reported_as
from rs_engine.files.metadata.description import RECORD_KEY, Description
from rs_engine.files.metadata.jpeg_segments import COMMENT, EXIF, extended_xmp_segments
from rs_engine.files.write.contract import Part, PhotoFormat, Picture
from rs_engine.files.write.jpeg_coding import END, SCAN, encode_jpeg, head_of, segment_of

_LAST_RESTART = b"\xff\xd7"
_SETTINGS = {"quality": 95, "subsampling": 0, "restart_marker_rows": 1}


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
        row = np.zeros((1, width, len(description.colours)), np.uint8)
        with reported_as(OutputError, f"{target} cannot hold the metadata"):
            head = head_of(encode_jpeg(row, **_SETTINGS, **metadata), height)
        others = *extended_xmp_segments(photo.extended_xmp), *photo.segments
        at = segment_of(head, COMMENT).start  # after EXIF and XMP, where their readers look first
        self._head = b"".join([head[:at], *(segment.coded() for segment in others), head[at:]])

    def encode(self, picture: Picture, full_size: int) -> list[bytes]:
        coded = encode_jpeg(self._colours(picture), **_SETTINGS)
        return [coded[segment_of(coded, SCAN).stop : -len(END)]]

    def assemble(self, parts: list[list[Part]], scratch: Path) -> Iterator[bytes]:
        for i, (strip,) in enumerate(parts):
            yield _LAST_RESTART if i else self._head
            yield strip.read()
        yield END
