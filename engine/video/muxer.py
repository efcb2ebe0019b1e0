"""One file or connection of a sink, from its header to its trailer."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import av

from rs_engine.system.atomic import atomic_path
from rs_engine.video.containers import JOINABLE
from rs_engine.video.contents import Contents
from rs_engine.video.feeds import VIDEO
from rs_engine.video.source import copy_of, packet_like

_ANNEX_B = b"\0\0"
_OF_THE_ENCODER = (
    *("width", "height", "pix_fmt", "extradata", "colorspace", "color_range", "color_primaries"),
    "color_trc",
)


class Muxer:
    """Closing `stack` finishes it. A file made from a file appears only then.

    `origin` is the time, in seconds, that becomes 0.
    """

    def __init__(
        self, contents: Contents, path: Path | None, origin: float, stack: ExitStack
    ) -> None:
        sink, source, encoder = contents.sink, contents.source, contents.encoder
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path = path.resolve()
            if source.is_file and (path.is_file() or not path.exists()):
                path = stack.enter_context(atomic_path(path))
        options = contents.options | ({"output_ts_offset": f"{-origin:.6f}"} if origin else {})
        name = str(path) if path else sink.address.for_ffmpeg("w")
        self._container: Any = av.open(name, "w", sink.kind, container_options=options)
        stack.callback(self._container.close)
        self._container.metadata.update(contents.tags)
        if contents.chapters:
            self._container.set_chapters(contents.chapters)
        self._streams = {VIDEO: self._video(contents)}
        self._streams |= {i: copy_of(source.tracks[i], self._container) for i in contents.tracks}
        is_in_band = sink.kind in JOINABLE and encoder.headers.startswith(_ANNEX_B)
        self._headers = encoder.headers if is_in_band else b""
        self._latest: dict[int, Any] = {}
        self._container.start_encoding()

    def write(self, track: int, packet: Any) -> None:
        """It changes the packet."""
        if (stream := self._streams.get(track)) is None:
            return
        if track == VIDEO and packet.is_keyframe and self._headers:
            packet = packet_like(packet, self._headers + bytes(packet))
        packet.dts = packet.pts if packet.dts is None else packet.dts
        # A muxer stops for good at a packet out of order, as follows a jump in the clock.
        if track != VIDEO and (before := self._latest.get(track)) is not None:
            earliest = round(before / packet.time_base) + (stream.type in ("audio", "video"))
            if packet.dts < earliest:
                packet.pts = packet.dts = earliest + round(1e-3 / packet.time_base)
        self._latest[track], packet.stream = packet.dts * packet.time_base, stream
        self._container.mux(packet)

    def _video(self, contents: Contents) -> Any:
        encoded = contents.encoder.stream
        template = contents.source.video if contents.copies_source_stream else encoded
        video = self._container.add_stream_from_template(template, opaque=True)
        for name in _OF_THE_ENCODER if contents.copies_source_stream else ():
            setattr(video.codec_context, name, getattr(encoded.codec_context, name))
        if contents.encoder.codec == "prores":  # whose tag says whether it has alpha
            video.codec_context.codec_tag = encoded.codec_context.codec_tag
        video.codec_context.framerate = contents.source.rate
        video.metadata.update(contents.video_tags)
        if matrix := contents.side_data.display_matrix:
            video.set_display_matrix(matrix)
        return video
