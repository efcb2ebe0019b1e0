"""JPEG by Pillow's libjpeg-turbo, with the GIL released, and the parts of what it writes."""

import struct
import tempfile
from typing import Any

import numpy as np
from PIL import Image

from rs_engine.pixels import Pixels

SCAN, END = 0xDA, b"\xff\xd9"
_FRAME, _RESTART_INTERVAL, _FIRST_RESTART = 0xC0, 0xDD, 0xD0


def encode_jpeg(pixels: Pixels, **options: Any) -> bytes:
    """Through a real file, since Pillow holds the GIL while it encodes into memory."""
    height, width, bands = pixels.shape
    image = Image.new("L" if bands == 1 else "RGB", (width, height), None)  # not cleared first
    image.frombytes(np.ascontiguousarray(pixels).data)
    with tempfile.TemporaryFile(buffering=0) as file:
        image.save(file, "JPEG", **options)
        file.seek(0)
        coded = file.read()
    if not coded.endswith(END):
        raise OSError(f"a JPEG was cut short: is {tempfile.gettempdir()} full?")
    return coded


def split_at_restarts(jpeg: bytes, height: int) -> list[bytes]:
    """As JPEGs of `height` rows each, if that is how far apart its restart markers are."""
    head, start = head_of(jpeg, height), segment_of(jpeg, SCAN).stop
    interval = segment_of(head, _RESTART_INTERVAL)
    head, pieces = head[: interval.start] + head[interval.stop :], list[bytes]()
    while start:
        # In coded data, 0xFF is followed by 0 unless it begins a marker.
        end = jpeg.find(bytes([0xFF, _FIRST_RESTART + len(pieces) % 8]), start)
        pieces.append(b"".join([head, memoryview(jpeg)[start : end if end > 0 else -2], END]))
        start = end + 2 if end > 0 else 0
    return pieces


def head_of(jpeg: bytes, height: int) -> bytes:
    """All that comes before the coded pixels, for a picture of another height."""
    head = bytearray(jpeg[: segment_of(jpeg, SCAN).stop])
    struct.pack_into(">H", head, segment_of(jpeg, _FRAME).start + 5, height)
    return bytes(head)


def segment_of(jpeg: bytes, marker: int) -> range:
    found = range(2)
    while jpeg[found.start + 1] != marker:
        found = range(
            found.stop, found.stop + 2 + struct.unpack_from(">H", jpeg, found.stop + 2)[0]
        )
    return found
