"""Decodes a file, a pipe, a camera or a stream, which it reopens whenever the link drops."""

import io
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

import av

from rs_engine.errors import InputError
from rs_engine.video.address import Address, ffmpeg_errors_as, reason
from rs_engine.video.datagrams import MPEG_TS, SOCKET_OPTIONS, Datagrams
from rs_engine.video.feeds import VIDEO, BareRtp, Demuxed, Feed
from rs_engine.video.timeline import Timeline
from rs_engine.video.truncation import is_truncated

_log = logging.getLogger(__name__)

SILENT_SECONDS = 3.0
_OPEN_SECONDS, _RETRY_SECONDS = 10.0, 0.25
_LIVE = {"analyzeduration": "500000"}
_BY_SCHEME: dict[str | None, dict[str, str]] = {
    "udp": {"overrun_nonfatal": "1"},
    **{scheme: {"rtsp_flags": "prefer_tcp"} for scheme in ("rtsp", "rtsps")},
}
_SDP = {"protocol_whitelist": "file,udp,rtp,srtp"}
# PyAV 19 takes tags in any encoding unasked, and has no such option.
ANY_METADATA: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)
_PASSING_FAULTS = (av.ExitError, av.EOFError, av.InvalidDataError, av.HTTPNotFoundError, OSError)


@dataclass(frozen=True, eq=False)
class Frame:
    """A decoded picture, and the moment at which its packet came."""

    picture: av.VideoFrame  # its time is in the source's `time_base`
    arrived: float

    @property
    def seconds(self) -> float:
        return self.picture.time or 0


@dataclass(frozen=True, eq=False)
class Passenger:
    """A packet of sound, subtitles or telemetry, which is not decoded."""

    track: int  # among the source's `tracks`
    packet: Any


Item: TypeAlias = Frame | Passenger


class Source:
    """An open source. A pipe is neither a file nor live: it ends, and none of it is dropped.

    `patience` is how long a live source may stay away: for ever once it has been there.
    """

    def __init__(
        self,
        address: Address,
        stopped: threading.Event,
        kind: str | None = None,
        options: dict[str, str] | None = None,
        patience: float | None = None,
    ) -> None:
        self.address, self._stopped, self._patience = address, stopped, patience
        path = address.path
        if path and not kind and not path.exists():
            raise InputError(f"{address} does not exist")
        is_device = path is not None and path.is_char_device()
        is_sdp = path is not None and (kind or path.suffix.lower()[1:]) == "sdp"
        self._is_remote = is_sdp or address.scheme is not None
        self.is_file = path is not None and path.is_file() and not is_sdp
        is_named = bool(kind) and path is not None and not path.is_file()  # a camera, by its name
        self.is_live = self._is_remote or is_device or is_named
        self._name = address.text if is_named else address.for_ffmpeg("r")
        self._kind = kind or ("v4l2" if is_device else "sdp" if is_sdp else None)
        self._options = (_LIVE if self.is_live else {}) | (_SDP if is_sdp else {})
        self._options |= _BY_SCHEME.get(address.scheme, {}) | (options or {})
        self.damaged_packets = self.reconnections = 0

        self._feed = feed = self._connect(_OPEN_SECONDS if patience is None else patience, True)
        self.time_base, self.rate, self.start = feed.time_base, feed.rate, feed.start
        self.container_name, self.tags, self.chapters = (
            feed.container_name,
            feed.tags,
            feed.chapters,
        )
        self.seconds = None if self.is_live else feed.seconds
        self.pixel_shape: Fraction | None = feed.video and feed.video.sample_aspect_ratio
        self.video_tags: dict[str, str] = dict(feed.video.metadata) if feed.video else {}
        # Copies, since a sink that reconnects needs them after this container has closed.
        self._holder = av.open(io.BytesIO(), "w", "null")
        self.video = feed.video and copy_of(feed.video, self._holder)
        self.tracks = [copy_of(stream, self._holder) for stream in feed.others]
        self._kinds = [_kind_of(stream) for stream in feed.others]
        self._timeline = Timeline(1 / self.rate, live=self.is_live)
        self._latest_decoded = Fraction(0)
        self._latest_shown: int | None = None

    def items(self) -> Iterator[Item]:
        """In the source's order, until it ends or the run is stopped."""
        while True:
            try:
                with closing(self._feed):
                    yield from self._read(self._feed)
                cause = "it ended"
            except (av.FFmpegError, OSError) as error:
                cause = reason(error)
                if not self.is_live:
                    raise self._incomplete(f"is damaged ({cause})") from None
            if self._stopped.is_set():
                return
            if not self.is_live:
                path = self.address.path
                if path and self.is_file and is_truncated(path, self.container_name):
                    raise self._incomplete("is cut short")
                return
            _log.warning("lost the source (%s): reconnecting", cause)
            try:
                self._feed = self._connect(self._patience, False)
            except InputError as error:
                if not self._stopped.is_set():
                    _log.warning("giving up: %s", error)
                return
            self._timeline.reconnected()
            self.reconnections += 1

    def _incomplete(self, fault: str) -> InputError:
        kept = "none of it" if self._latest_shown is None else "the output holds all that"
        return InputError(f"{self.address} {fault}, and {kept} could be read: copy it again")

    def _connect(self, patience: float | None, is_first: bool) -> Feed:
        deadline = time.monotonic() + (float("inf") if patience is None else patience)
        with ffmpeg_errors_as(InputError, f"cannot read {self.address}"):
            while True:
                try:
                    left = deadline - time.monotonic()
                    return self._open(min(_OPEN_SECONDS, max(SILENT_SECONDS, left)))
                except (av.FFmpegError, OSError) as error:
                    # At first a wrong password or a missing camera is the user's to mend.
                    may_pass = self._is_remote and isinstance(error, _PASSING_FAULTS)
                    # After a silence it listens again at once, or it could miss a keyframe.
                    pause = 0 if isinstance(error, av.ExitError) else _RETRY_SECONDS
                    if (
                        (is_first and not may_pass)
                        or time.monotonic() > deadline
                        or self._stopped.wait(pause)
                    ):
                        raise

    def _open(self, seconds: float) -> Feed:
        options: dict[str, Any] = {"container_options": self._options, **ANY_METADATA}
        if self.address.scheme != "udp" or self._kind:
            timeout = (seconds, SILENT_SECONDS) if self.is_live else None
            return Demuxed(av.open(self._name, "r", self._kind, timeout=timeout, **options))
        with ExitStack() as undo:
            own = {key: value for key, value in self._options.items() if key in SOCKET_OPTIONS}
            options["container_options"] = dict(self._options.items() - own.items())
            datagrams = Datagrams(self._name, own, SILENT_SECONDS, self._stopped)
            undo.callback(datagrams.close)
            feed = (
                Demuxed(av.open(datagrams, "r", **options), datagrams)
                if datagrams.payload_type in (None, MPEG_TS)
                else BareRtp(datagrams)
            )
            undo.pop_all()
            return feed

    def _read(self, feed: Feed) -> Iterator[Item]:
        tracks, free = {}, list(enumerate(self._kinds))
        for place, stream in enumerate(feed.others):
            if match := next((entry for entry in free if entry[1] == _kind_of(stream)), None):
                tracks[place] = match[0]
                free.remove(match)
        for place, packet in feed.packets():
            if self._stopped.is_set():
                return
            if place != VIDEO and place not in tracks:
                continue
            now, stamp = time.monotonic(), packet.pts if packet.dts is None else packet.dts
            if stamp is not None and (self.is_live or feed.may_jump):
                offset = self._timeline.place(place, stamp * packet.time_base, now)
                ticks = round(offset / packet.time_base)
                stamp += ticks
                packet.pts, packet.dts = (
                    None if t is None else t + ticks for t in (packet.pts, packet.dts)
                )
            if place != VIDEO:
                if stamp is None:  # telemetry that is timed by its place between the frames
                    packet.pts = packet.dts = round(self._latest_decoded / packet.time_base)
                yield Passenger(tracks[place], packet)
                continue
            if stamp is not None:
                self._latest_decoded = stamp * packet.time_base
            for picture in self._decoded(feed.decoder, packet):
                yield Frame(self._timed(picture, feed.time_base), now)

    def _decoded(self, decoder: Any, packet: Any) -> list[av.VideoFrame]:
        if not decoder.is_open:
            # Threads that each take a frame would add as many frames of delay.
            decoder.thread_type = "AUTO" if self.is_file else "SLICE"
        try:
            pictures: list[av.VideoFrame] = decoder.decode(packet)
        except av.FFmpegError:
            self.damaged_packets += 1
            return []
        if self._latest_shown is None:
            self.pixel_shape = self.pixel_shape or decoder.sample_aspect_ratio
        return pictures

    def _timed(self, picture: av.VideoFrame, time_base: Fraction) -> av.VideoFrame:
        """Each later than the last, as encoders insist."""
        before, step = self._latest_shown, max(1, round(1 / self.rate / self.time_base))
        if picture.pts is None:
            shown = 0 if before is None else before + step
        else:
            shown = round(picture.pts * time_base / self.time_base)
            if before is not None and shown <= before:
                shown = before + max(1, step // 16)
        picture.pts, picture.time_base, self._latest_shown = shown, self.time_base, shown
        return picture


def copy_of(stream: Any, container: Any) -> Any:
    if stream.type == "attachment":
        return container.add_attachment(stream.name, stream.mimetype, stream.data)
    copy = container.add_stream_from_template(stream, opaque=True)
    copy.metadata.update(stream.metadata)
    copy.disposition = stream.disposition
    return copy


def packet_like(packet: Any, data: bytes | None = None) -> Any:
    """A copy, which a muxer may change, perhaps with other contents."""
    data = bytes(packet) if data is None else data
    copy = av.Packet(len(data))
    copy.update(data)
    for name in ("pts", "dts", "duration", "time_base", "is_keyframe"):
        if (value := getattr(packet, name)) is not None:
            setattr(copy, name, value)
    for side_data in packet.iter_sidedata():
        copy.set_sidedata(side_data)
    return copy


def _kind_of(stream: Any) -> tuple[str, str | None]:
    return stream.type, stream.name
