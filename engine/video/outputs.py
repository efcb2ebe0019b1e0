"""Encodes each frame once for all the sinks that agree, and hands every sink its packets."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import av
from av.video.frame import PictureType

from rs_engine.errors import OutputError
from rs_engine.video.address import ffmpeg_errors_as
from rs_engine.video.colour import Colour
from rs_engine.video.contents import Contents
from rs_engine.video.encoders import Encoder
from rs_engine.video.feeds import VIDEO
from rs_engine.video.source import Frame, packet_like
from rs_engine.video.writer import Writer


class Outputs:
    """The open sinks of one run, which one thread feeds."""

    def __init__(
        self, plans: Sequence[Contents], colour: Colour, stopped: threading.Event, *, live: bool
    ) -> None:
        self._colour = colour
        self.writers = [Writer(plan, stopped, is_alone=len(plans) == 1) for plan in plans]
        self._groups: dict[Encoder, list[Writer]] = {}
        for writer in self.writers:
            self._groups.setdefault(writer.contents.encoder, []).append(writer)
        # Viewers join at a keyframe, and a segment or a killed recording ends at one.
        self._keys_each_second = live or any(p.sink.segment or not p.source.is_file for p in plans)
        self._origin: float | None = None
        self._second = -1

    def write_frame(self, result: av.VideoFrame, frame: Frame) -> av.VideoFrame:
        """Gives the picture as the first sink's encoder took it."""
        self._origin = frame.seconds if self._origin is None else self._origin
        second = math.floor(frame.seconds - self._origin + 1e-4)  # by time, as frames are dropped
        is_key, self._second = self._keys_each_second and second > self._second, second
        layouts = dict.fromkeys(encoder.layout for encoder in self._groups)
        pictures = {layout: self._colour.encodable(result, layout) for layout in layouts}
        for encoder in self._groups:
            picture, original = self._tagged(pictures[encoder.layout]), frame.picture
            picture.pts, picture.time_base = original.pts, original.time_base
            picture.duration = original.duration
            picture.pict_type = PictureType.I if is_key else PictureType.NONE
            self._encode(encoder, picture)
        if all(writer.has_failed for writer in self.writers):
            self.check()
        return next(iter(pictures.values()))

    def write_packet(self, track: int, packet: Any) -> None:
        _hand_out(self.writers, track, packet)

    def close(self) -> None:
        """Leaves files that play."""
        try:
            for encoder in self._groups:
                self._encode(encoder, None)
        finally:
            for writer in self.writers:
                writer.end()
            for writer in self.writers:
                writer.join()

    def check(self) -> None:
        if errors := [str(error) for writer in self.writers if (error := writer.error)]:
            raise OutputError("; ".join(errors))

    def _tagged(self, picture: av.VideoFrame) -> av.VideoFrame:
        for name, value in self._colour.tags.items():
            setattr(picture, name, value)
        return picture

    def _encode(self, encoder: Encoder, picture: av.VideoFrame | None) -> None:
        if writers := [writer for writer in self._groups[encoder] if not writer.has_failed]:
            with ffmpeg_errors_as(OutputError, f"{encoder.name} failed"):
                packets = encoder.encode(picture)
            for packet in packets:
                _hand_out(writers, VIDEO, packet)


def _hand_out(writers: Sequence[Writer], track: int, packet: Any) -> None:
    for writer in writers:
        writer.put(track, packet if writer is writers[-1] else packet_like(packet))
