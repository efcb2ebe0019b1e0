"""One connection to a source: its packets, its decoder and what it says of itself."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain, islice
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.format import Flags
from av.stream import Discard, Disposition

from rs_engine.video import rtp
from rs_engine.video.datagrams import Datagrams

_log = logging.getLogger(__name__)

VIDEO = -1  # in place of a track's number
_USUAL_RATE, _HIGHEST_RATE = Fraction(30), 240
_FRAMES_TO_TIME, _SECONDS_TO_DESCRIBE = 5, 5


class Feed(ABC):
    """An open connection. It starts as one of video alone, with no tags."""

    def __init__(self, time_base: Fraction, rate: Fraction | None) -> None:
        self.time_base, self.rate = time_base, rate or _USUAL_RATE
        self.container_name, self.may_jump = "", True  # whether its clock may
        self.video: Any = None
        self.others: list[Any] = []
        self.decoder: Any = None
        self.tags: dict[str, str] = {}
        self.chapters: list[Any] = []
        self.start, self.seconds = Fraction(0), 0.0

    @abstractmethod
    def packets(self) -> Iterator[tuple[int, Any]]:
        """Each with its place among `others`, or VIDEO."""

    @abstractmethod
    def close(self) -> None: ...


class Demuxed(Feed):
    """All that FFmpeg demuxes. It owns `container`, and the `datagrams` that that may read."""

    def __init__(self, container: InputContainer, datagrams: Datagrams | None = None) -> None:
        self._container, self._datagrams = container, datagrams
        streams: list[Any] = list(container.streams.video)
        video = next((s for s in streams if not s.disposition & Disposition.attached_pic), None)
        if video is None:
            container.close()
            raise OSError("it holds no video")
        super().__init__(video.time_base, video.guessed_rate or video.average_rate)
        self.video, self.decoder = video, video.codec_context
        if {key.lower(): value for key, value in video.metadata.items()}.get("alpha_mode") == "1":
            # FFmpeg's own VP8 and VP9 decoders leave the alpha out.
            self.decoder = av.CodecContext.create("libvpx" + "-vp9" * (video.name == "vp9"), "r")
        self.others = [s for s in container.streams if s.index != video.index and not _is_remade(s)]
        self.container_name = container.format.name
        self.may_jump = Flags.ts_discont in Flags(container.format.flags)
        self.tags, self.chapters = dict(container.metadata), container.chapters()
        self.start = Fraction(container.start_time or 0, av.time_base)
        self.seconds = (container.duration or 0) / av.time_base

    def packets(self) -> Iterator[tuple[int, Any]]:
        places = {stream.index: i for i, stream in enumerate(self.others)}
        packets: Iterator[Any] = self._container.demux()
        for packet in packets:
            if packet.stream.index == self.video.index:
                yield VIDEO, packet
            elif packet.stream.index in places and packet.size:
                yield places[packet.stream.index], packet
        if self._datagrams and self._datagrams.error:
            raise self._datagrams.error

    def close(self) -> None:
        self._container.close()
        if self._datagrams:
            self._datagrams.close()


class BareRtp(Feed):
    """H.264 or H.265 with no SDP. It owns `datagrams`, and times the first few frames."""

    def __init__(self, datagrams: Datagrams) -> None:
        self._datagrams, units = datagrams, rtp.access_units(datagrams)
        first = list(islice(units, _FRAMES_TO_TIME))
        steps = np.diff(sorted({unit.time for unit in first}))
        rate = rtp.CLOCK / float(np.median(steps)) if steps.size else 0
        is_likely = 1 <= rate <= _HIGHEST_RATE
        super().__init__(Fraction(1, rtp.CLOCK), Fraction(round(rate)) if is_likely else None)
        self._units = chain(first, units)

    def packets(self) -> Iterator[tuple[int, Any]]:
        has_warned = False
        for codec, data, time in self._units:
            if not codec and not has_warned and abs(time) > _SECONDS_TO_DESCRIBE * rtp.CLOCK:
                has_warned = True
                _log.warning(
                    "RTP is arriving with no H.264 or H.265 parameter sets: have the sender repeat "
                    "them (config-interval=-1 in GStreamer), or give its .sdp file as the source"
                )
            if codec and data:
                if self.decoder is None or self.decoder.name != codec:
                    self.decoder = av.CodecContext.create(codec, "r")
                packet = av.Packet(len(data))  # one of FFmpeg's own, which decoders may read past
                packet.update(data)
                packet.pts, packet.time_base = time, self.time_base
                yield VIDEO, packet

    def close(self) -> None:
        self._datagrams.close()


def _is_remade(stream: Any) -> bool:
    """A timecode or chapter track, which the muxer makes anew from the tags and chapters."""
    return bool(
        stream.type == "data" and ("timecode" in stream.metadata or stream.discard == Discard.all)
    )
