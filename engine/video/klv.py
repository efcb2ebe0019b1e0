"""Rewrites MISB telemetry for a region: ST 0601's local set, and EG 0104's older universal one."""

import math
import re
import struct
from collections.abc import Iterator

from rs_engine.video.footprint import (
    CENTRE,
    CORNERS,
    FIELDS_OF_VIEW,
    OFFSET_CORNERS,
    Share,
    for_region,
)

KEY = bytes.fromhex("060e2b34020b01010e01030101000000")
UNIVERSAL_KEY = bytes.fromhex("060e2b34020101010e01010201010000")

_SETS = re.compile(b"|".join(map(re.escape, (KEY, UNIVERSAL_KEY))))
_CHECKSUM, _KEY_BYTES = 1, 16
# For each of ST 0601's angles: its range in degrees, its bytes, and whether it is signed.
_ANGLES = dict.fromkeys(FIELDS_OF_VIEW, (180.0, 2, False))
_ANGLES |= dict.fromkeys(OFFSET_CORNERS, (0.075, 2, True))
_ANGLES |= {tag: (90.0 * (1 + i % 2), 4, True) for i, tag in enumerate((*CENTRE, *CORNERS))}
# ST 0601's tag for the like item of EG 0104, by the second half of its key.
_TAGS = {"042002010108": 16, "04200201010a01": 17, "0701100102": 18, "0701100103": 19}
_TAGS |= {"0701080101": 21, "0701090201": 22, "070102010316": 25}
_TAGS |= {"070102010302": 23, "070102010304": 24}
_TAGS |= {f"0701020103{7 + i // 2 + i % 2 * 4:02x}01": tag for i, tag in enumerate(CORNERS)}
_FLOATS = {4: ">f", 8: ">d"}


def restated(data: bytes, region: Share) -> bytes:
    """Other sets pass as they are. One of these two that is cut off is left out."""
    kept, position = b"", 0
    while found := _SETS.search(data, position):
        kept += data[position : found.start()]
        try:
            first, position = _value_at(data, found.end())
            if found[0] == KEY:
                kept += _local_set(data[found.start() : first], data[first:position], region)
            else:
                kept += _universal_set(data[first:position], region)
        except IndexError:
            return kept
    return kept + data[position:]


def _local_set(head: bytes, body: bytes, region: Share) -> bytes:
    items = list(_local_items(body))
    angles = {tag: angle for tag, value in items if (angle := _angle(tag, value)) is not None}
    new = {tag: _coded(tag, angle) for tag, angle in for_region(angles, region).items()}
    content = b"".join(
        _tag(tag) + _with_length(value)
        for tag, old in items
        if tag != _CHECKSUM and (value := new.get(tag, old)) is not None
    )
    summed = KEY + _with_length(content + bytes([_CHECKSUM, 2, 0, 0]))[:-2]
    # A set that came with a wrong checksum must still have one.
    fault = int.from_bytes(body[-2:], "big") ^ _checksum(head + body[:-2])
    return summed + (_checksum(summed) ^ fault).to_bytes(2, "big")


def _angle(tag: int, value: bytes) -> float | None:
    if tag not in _ANGLES or len(value) != _ANGLES[tag][1]:
        return None
    limit, size, signed = _ANGLES[tag]
    share: float = int.from_bytes(value, "big", signed=signed) / (2 ** (8 * size - signed) - 1)
    return share * limit if share >= -1 else None  # the lowest number means "out of range"


def _coded(tag: int, angle: float | None) -> bytes | None:
    if angle is None or abs(angle) > _ANGLES[tag][0]:
        return None
    limit, size, signed = _ANGLES[tag]
    number: int = round(angle / limit * (2 ** (8 * size - signed) - 1))
    return number.to_bytes(size, "big", signed=signed)


def _universal_set(body: bytes, region: Share) -> bytes:
    items, position = [], 0
    while position < len(body):
        key = body[position : position + _KEY_BYTES]
        first, position = _value_at(body, position + _KEY_BYTES)
        items.append((key, _TAGS.get(key[8:].rstrip(b"\0").hex(), 0), body[first:position]))
    numbers = {t: struct.unpack(_FLOATS[len(v)], v)[0] for _, t, v in items if len(v) in _FLOATS}
    new, content = for_region({t: n for t, n in numbers.items() if math.isfinite(n)}, region), b""
    for key, tag, value in items:
        if tag not in new:
            content += key + _with_length(value)
        elif new[tag] is not None and len(value) in _FLOATS:
            content += key + _with_length(struct.pack(_FLOATS[len(value)], new[tag]))
    return UNIVERSAL_KEY + _with_length(content)


def _local_items(body: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(body):
        tag = body[position] & 0x7F
        while body[position] & 0x80:
            position += 1
            tag = tag << 7 | body[position] & 0x7F
        first, position = _value_at(body, position + 1)
        yield tag, body[first:position]


def _value_at(data: bytes, position: int) -> tuple[int, int]:
    """Where the value after a BER length starts and ends."""
    length, first = data[position], position + 1
    if length & 0x80:
        first += length & 0x7F
        length = int.from_bytes(data[position + 1 : first], "big")
    if first + length > len(data):
        raise IndexError(position)
    return first, first + length


def _tag(tag: int, flag: int = 0) -> bytes:
    return (_tag(tag >> 7, 0x80) if tag >> 7 else b"") + bytes([tag & 0x7F | flag])


def _with_length(value: bytes) -> bytes:
    if len(value) < 0x80:
        return bytes([len(value)]) + value
    size = (len(value).bit_length() + 7) // 8
    return bytes([0x80 | size]) + len(value).to_bytes(size, "big") + value


def _checksum(data: bytes) -> int:
    return (256 * sum(data[::2]) + sum(data[1::2])) & 0xFFFF
