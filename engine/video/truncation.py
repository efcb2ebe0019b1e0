"""Tells whether a file was cut short, which FFmpeg takes for its end."""

import struct
from pathlib import Path
from typing import BinaryIO

_TS_PACKETS = (188, 192, 204)  # plain, with M2TS's time stamps, and with error correction
_MATROSKA_SEGMENT = 0x18538067


def is_truncated(path: Path, container_name: str) -> bool:
    """By the sizes that the container states. False for a kind that states none."""
    size = path.stat().st_size
    with path.open("rb") as file:
        match container_name.split(",")[0]:
            case "mov":
                return _end_of_boxes(file, size) > size
            case "matroska":
                return _end_of_segment(file) > size
            case "avi":
                return 8 + int.from_bytes(file.read(8)[4:], "little") > size
            case "mpegts":
                return not any(_ends_on_a_packet(file, size, each) for each in _TS_PACKETS)
    return False


def _end_of_boxes(file: BinaryIO, size: int) -> int:
    """Some makers add a trailer that is no box, which is not a fault."""
    end = 0
    while end + 8 <= size:
        file.seek(end)
        length, kind, long_length = struct.unpack(">I4sQ", file.read(16).ljust(16))
        length = long_length if length == 1 else length
        if length < 8 or (end + length > size and kind not in (b"mdat", b"moof", b"moov")):
            break
        end += length
    return end


def _end_of_segment(file: BinaryIO) -> int:
    """0 for a live recording, which leaves its size open."""
    while (kind := _ebml_number(file)[0]) and (length := _ebml_number(file))[0]:
        marker = 1 << 7 * length[1]
        if kind == _MATROSKA_SEGMENT:
            return 0 if length[0] == 2 * marker - 1 else file.tell() + length[0] - marker
        file.seek(length[0] - marker, 1)
    return 0


def _ebml_number(file: BinaryIO) -> tuple[int, int]:
    """With its marker bit, and its length in bytes."""
    first = file.read(1)
    length = 9 - int.from_bytes(first, "big").bit_length()
    return (int.from_bytes(first + file.read(length - 1), "big"), length) if length < 9 else (0, 0)


def _ends_on_a_packet(file: BinaryIO, size: int, packet: int) -> bool:
    """From the end, since a capture may begin in the middle of one."""
    file.seek(max(0, size - 3 * packet))
    return set(file.read()[4 * (packet == 192) :: packet]) == {0x47}
