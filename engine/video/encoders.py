"""Finds an encoder that really works here, hardware first, and runs it for any number of sinks."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
from av.codec.context import Flags

from rs_engine.errors import OutputError
from rs_engine.video.address import reason

_LONGEST_SIDE, _MOST_PIXELS = 8192, 8192 * 4352  # the highest level of H.264 and HEVC
_HARDWARE = ("nvenc", "qsv", "amf", "videotoolbox", "v4l2m2m")
SOFTWARE = {"h264": "libx264", "hevc": "libx265", "vp9": "libvpx-vp9"}
# For each that can write HDR10: its option, and its names for the display and the light levels.
HDR10_WRITERS = {
    "libx264": ("x264-params", "mastering-display", "cll"),
    "libx265": ("x265-params", "master-display", "max-cll"),
}
_BITS_A_PIXEL = 0.07  # for encoders that have no constant quality
# Any one second holds at most the rate plus the buffer. The rest is left for packet headers.
_RATE_SHARE, _BUFFER_SHARE = 0.75, 0.15
# For a file, and what live video changes.
_OPTIONS: dict[str, tuple[dict[str, str], dict[str, str]]] = {
    "libx264": (
        {"preset": "veryfast", "crf": "18", "forced-idr": "1"},
        {"preset": "ultrafast", "tune": "zerolatency", "crf": "23"},
    ),
    "libx265": (
        {"preset": "veryfast", "crf": "20", "forced-idr": "1", "x265-params": "log-level=none"},
        {"tune": "zerolatency"},
    ),
    "vp9": ({"cpu-used": "5", "crf": "24"}, {"deadline": "realtime", "lag-in-frames": "0"}),
    "nvenc": ({"forced-idr": "1"}, {"tune": "ll", "zerolatency": "1", "delay": "0"}),
    "qsv": ({}, {"async_depth": "1"}),
}


@dataclass(frozen=True)
class Encoding:
    """What a sink asks of its encoder."""

    size: tuple[int, int]  # height and width
    rate: Fraction
    time_base: Fraction
    layouts: Sequence[str]  # the best first
    tags: dict[str, int]  # of its colours
    live: bool
    megabits: float | None = None
    pixel_shape: Fraction | None = None
    has_centred_chroma: bool = False
    hdr10: tuple[str, str] = ("", "")

    def configure(self, context: Any, layout: str) -> None:
        (context.height, context.width), context.pix_fmt = self.size, layout
        context.time_base, context.framerate = self.time_base, self.rate
        context.max_b_frames = 0  # they would add delay, and start the file before its telemetry
        context.thread_type = "SLICE" if self.live else "AUTO"
        context.flags |= Flags.global_header  # sinks that want them in the stream put them there
        context.flags |= Flags.frame_duration
        if self.pixel_shape:
            context.sample_aspect_ratio = self.pixel_shape
        for name, value in self.tags.items():
            setattr(context, name, value)
        usual, live = next(
            (o for end, o in _OPTIONS.items() if context.name.endswith(end)), ({}, {})
        )
        options = usual | (live if self.live else {})
        if self.megabits:
            options.pop("crf", None)
            context.bit_rate = rate = int(_RATE_SHARE * self.megabits * 1e6)
            options |= {
                "maxrate": str(rate),
                "bufsize": f"{_BUFFER_SHARE * self.megabits * 1e6:.0f}",
            }
        else:
            needed = _BITS_A_PIXEL * self.size[0] * self.size[1] * self.rate
            context.bit_rate = 0 if "crf" in options else int(needed)
        if self.has_centred_chroma:
            options["chroma_sample_location"] = "center"
        if any(self.hdr10) and context.name in HDR10_WRITERS:
            option, *names = HDR10_WRITERS[context.name]
            stated = [f"{n}={value}" for n, value in zip(names, self.hdr10, strict=True) if value]
            options[option] = ":".join(filter(None, [options.get(option), *stated]))
        context.options = options


class Encoder:
    """An open encoder. `stream` is the template of each sink's video track."""

    def __init__(self, encoding: Encoding, name: str, layout: str) -> None:
        self.name, self.layout, self._interval = name, layout, 1 / encoding.rate
        self._holder = av.open(io.BytesIO(), "w", "null")
        self.stream: Any = self._holder.add_stream(name, encoding.rate)
        encoding.configure(self.stream.codec_context, layout)
        self.stream.time_base = encoding.time_base
        self._holder.start_encoding()
        self.codec: str = self.stream.codec_context.codec.canonical_name
        self.headers: bytes = self.stream.codec_context.extradata or b""

    def encode(self, picture: av.VideoFrame | None) -> list[Any]:
        """None drains it."""
        packets: list[Any] = self.stream.encode(picture)
        for packet in packets:  # an MP4 hides a last frame that has no duration
            packet.duration = packet.duration or max(1, round(self._interval / packet.time_base))
        return packets


def check_size(height: int, width: int) -> None:
    if max(height, width) > _LONGEST_SIDE or height * width > _MOST_PIXELS:
        raise OutputError(
            f"video cannot be {width} x {height}, over {_LONGEST_SIDE} x "
            f"{_MOST_PIXELS // _LONGEST_SIDE}: use --output-scale 2, --size or --roi"
        )
    if height % 2 or width % 2:
        raise OutputError(f"video cannot be {width} x {height}: use an --roi with even sides")


def encoders_of(codecs: Sequence[str]) -> list[str]:
    """Hardware first."""
    hardware = [f"{codec}_{kind}" for codec in codecs if codec != "vp9" for kind in _HARDWARE]
    return [*hardware, *(SOFTWARE[codec] for codec in codecs)]


def choose_encoder(encoding: Encoding, names: Sequence[str]) -> tuple[str, str]:
    """The first of `names` that works, and its pixel layout."""
    why = ""
    for name in names:
        try:
            return name, _working_layout(name, encoding)
        except (av.FFmpegError, ValueError) as error:
            why = reason(error)
    height, width = encoding.size
    subject = f"{names[0]} cannot" if len(names) == 1 else "no encoder can"
    raise OutputError(f"{subject} encode {width} x {height} here ({why})")


def layouts_listed(name: str) -> set[str]:
    """Those that an encoder says it takes. Some hardware says nothing until it is opened."""
    return {layout.name for layout in av.Codec(name, "w").video_formats or ()}


def _working_layout(name: str, encoding: Encoding) -> str:
    fault: Exception = ValueError(f"it does not take {encoding.layouts[0]} video")
    codec, listed = av.Codec(name, "w"), layouts_listed(name)
    for layout in encoding.layouts if codec.type == "video" else ():
        if listed and layout not in listed:
            continue
        context: Any = codec.create("video")
        encoding.configure(context, layout)
        try:
            context.open()  # a hardware encoder is listed whether or not its device is here
        except av.FFmpegError as error:
            fault = error
        else:
            return layout
    raise fault
