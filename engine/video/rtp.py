"""Bare RTP, as air units send it, to whole frames of H.264 (RFC 6184) or H.265 (RFC 7798).

FFmpeg's own reader needs an SDP and a socket of its own, so it would miss the packets that
showed what the stream is, with the first keyframe among them. It also takes the next port.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rs_engine.video.datagrams import is_rtp, payload_of

CLOCK = 90_000
_START_CODE = b"\0\0\0\1"
_LATE = 100  # packets; one from further back means that the sender has restarted
_MOST_PACKETS = 20_000  # of one frame


class AccessUnit(NamedTuple):
    """One frame's NAL units, in Annex B form."""

    codec: str | None  # None until a sequence parameter set has shown which
    data: bytes
    time: int  # in ticks of CLOCK, from the first frame


def access_units(datagrams: Iterable[bytes]) -> Iterator[AccessUnit]:
    codec, time, before = None, 0, None
    for stamp, payloads in _frames(datagrams):
        time += _signed(stamp - (stamp if before is None else before), 32)
        before, codec = stamp, _codec_of(payloads) or codec
        units = _nal_units(payloads, codec) if codec else []
        yield AccessUnit(codec, b"".join(_START_CODE + unit for unit in units), time)


def _frames(datagrams: Iterable[bytes]) -> Iterator[tuple[int, list[bytes]]]:
    """Each frame's time and payloads, in order, with an empty one for each run that was lost.

    A frame leaves as soon as it is whole, or else when the next begins.
    """
    held: dict[int, bytes] = {}  # by the distance from `base`, the last packet given
    base, time, sender, end = 0, 0, None, None

    def flushed() -> Iterator[tuple[int, list[bytes]]]:
        nonlocal base, end
        if held:
            payloads = []
            for place in sorted(held):
                payloads += [held[place]] if place - 1 in held else [b"", held[place]]
            base, end = base + max(held), None
            held.clear()
            yield time, payloads

    for packet in filter(is_rtp, datagrams):
        number, stamp, source = struct.unpack_from(">HII", packet, 2)
        if source != sender or _signed(number - base, 16) < -_LATE:
            yield from flushed()
            sender, base = source, number - 1
        if _signed(number - base, 16) <= 0:
            continue
        if stamp != time or len(held) > _MOST_PACKETS:
            yield from flushed()
        time, place = stamp, _signed(number - base, 16)
        held[place] = payload_of(packet)
        end = place if packet[1] & 0x80 else end
        if end == len(held):
            yield from flushed()


def _codec_of(payloads: list[bytes]) -> str | None:
    """By a sequence parameter set, whose header in either codec is not in use in the other."""
    if any(unit[0] & 0x9F == 7 for unit in _nal_units(payloads, "h264")):
        return "h264"
    if any(unit[:2] == b"\x42\x01" for unit in _nal_units(payloads, "hevc")):
        return "hevc"
    return None


def _nal_units(payloads: list[bytes], codec: str) -> list[bytearray]:
    """A fragmented unit ends where a packet was lost. The decoder conceals the rest."""
    is_hevc, units, is_open = codec == "hevc", list[bytearray](), False
    header, aggregation, fragment = (2, 48, 49) if is_hevc else (1, 24, 28)
    for payload in payloads:
        was_open, is_open = is_open, False
        if len(payload) <= header:
            continue
        kind = payload[0] >> 1 & 0x3F if is_hevc else payload[0] & 0x1F
        if kind == aggregation:
            while size := int.from_bytes(payload[header : header + 2], "big"):
                units.append(bytearray(payload[header + 2 : header + 2 + size]))
                payload = payload[2 + size :]
        elif kind == fragment:
            flags = payload[header]
            if flags & 0x80:
                first = payload[0] & 0xE0 | flags & 0x1F
                first = payload[0] & 0x81 | (flags & 0x3F) << 1 if is_hevc else first
                units.append(bytearray([first, *payload[1:header]]))
            if is_open := was_open or bool(flags & 0x80):
                units[-1] += payload[header + 1 :]
        else:
            units.append(bytearray(payload))
    return [unit for unit in units if unit]


def _signed(difference: int, bits: int) -> int:
    """Of two counters that wrap."""
    half = 1 << bits - 1
    return (difference + half) % (2 * half) - half
