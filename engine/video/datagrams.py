"""Reads udp:// one datagram at a time, so that its kind can be told with none of it lost."""

import threading
from collections.abc import Iterator
from itertools import chain

import av

_RTP_VERSION, _RTP_HEADER = 2, 12
_RTCP_TYPES = range(64, 96)  # as they read where RTP has its payload type
MPEG_TS = 33  # its RTP payload type
# Those of FFmpeg's udp protocol, as against a demuxer's.
SOCKET_OPTIONS = {
    *("buffer_size", "fifo_size", "overrun_nonfatal", "pkt_size", "timeout", "rw_timeout"),
    *("localaddr", "localport", "local_port", "reuse", "reuse_socket", "broadcast", "connect"),
    *("sources", "block"),
}


class Datagrams:
    """They end when the run is stopped, and raise ExitError after `silence` seconds of none."""

    def __init__(
        self, url: str, options: dict[str, str], silence: float, stopped: threading.Event
    ) -> None:
        whole = options | {"raw_packet_size": "65536", "probesize": "32"}
        self._socket = av.open(url, "r", "data", container_options=whole, timeout=silence)
        self._stopped, self._unread = stopped, b""
        self.error: Exception | None = None
        try:
            received = self._received()
            first = next((data for data in received if not _is_rtcp(data)), b"")
        except BaseException:
            self.close()
            raise
        self.payload_type = first[1] & 0x7F if is_rtp(first) else None
        self._all = chain([first], received)

    def __iter__(self) -> Iterator[bytes]:
        return self._all

    def read(self, size: int) -> bytes:
        """As a file of the payloads, for a demuxer. A fault ends it, and is kept in `error`."""
        try:
            while not self._unread:
                data = next(self._all)
                if self.payload_type is not None:
                    data = payload_of(data) if is_rtp(data) else b""
                self._unread = data
        except StopIteration:
            pass
        except av.FFmpegError as error:
            self.error = error
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def close(self) -> None:
        self._socket.close()

    def _received(self) -> Iterator[bytes]:
        for packet in self._socket.demux():
            if self._stopped.is_set():
                return
            yield bytes(packet)


def is_rtp(data: bytes) -> bool:
    return len(data) > _RTP_HEADER and data[0] >> 6 == _RTP_VERSION and not _is_rtcp(data)


def payload_of(packet: bytes) -> bytes:
    """Less RTP's header, its extension and its padding."""
    start = _RTP_HEADER + 4 * (packet[0] & 0x0F)
    if packet[0] & 0x10:
        start += 4 + 4 * int.from_bytes(packet[start + 2 : start + 4], "big")
    return packet[start : len(packet) - (packet[-1] if packet[0] & 0x20 else 0)]


def _is_rtcp(data: bytes) -> bool:
    return len(data) > 1 and data[0] >> 6 == _RTP_VERSION and data[1] - 128 in _RTCP_TYPES
