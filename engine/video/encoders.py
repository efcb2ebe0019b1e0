"""Finds an encoder that really works here: hardware first."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av

from rs_engine.errors import OutputError
from rs_engine.video.address import reason
from rs_engine.video.colour import Colour

_LONGEST_SIDE, _MOST_PIXELS = 8192, 8192 * 4352  # the highest level of H.264 and HEVC
_HARDWARE = ("nvenc", "qsv", "amf", "videotoolbox", "v4l2m2m")
_SOFTWARE = {"h264": "libx264", "hevc": "libx265", "vp9": "libvpx-vp9"}
_BITS_A_PIXEL = 0.07  # for encoders that have no constant quality
# For a file, and what live video changes.
_OPTIONS: dict[str, tuple[dict[str, str], dict[str, str]]] = {
    "libx264": (
        {"preset": "veryfast", "crf": "18"},
        {"preset": "ultrafast", "tune": "zerolatency", "crf": "23"},
    ),
    "libx265": (
        {"preset": "veryfast", "crf": "20", "x265-params": "log-level=none"},
        {"tune": "zerolatency"},
    ),
    "vp9": ({"cpu-used": "5", "crf": "24"}, {"deadline": "realtime", "lag-in-frames": "0"}),
    "nvenc": ({"forced-idr": "1"}, {"tune": "ll", "zerolatency": "1", "delay": "0"}),
    "qsv": ({}, {"async_depth": "1"}),
}


@dataclass(frozen=True)
class Encoding:
    size: tuple[int, int]  # height and width
    rate: Fraction
    time_base: Fraction
    colour: Colour
    live: bool
    megabits: float | None = None

    def configure(self, context: Any, layout: str) -> None:
        (context.height, context.width), context.pix_fmt = self.size, layout
        context.time_base, context.framerate = self.time_base, self.rate
        context.max_b_frames = 0  # they would add delay, and start the file before its telemetry
        context.thread_type = "SLICE" if self.live else "AUTO"
        for name, value in self.colour.tags.items():
            setattr(context, name, value)
        usual, live = next(
            (o for end, o in _OPTIONS.items() if context.name.endswith(end)), ({}, {})
        )
        options = usual | (live if self.live else {})
        if self.megabits or "crf" not in options:
            options.pop("crf", None)
            needed = _BITS_A_PIXEL * self.size[0] * self.size[1] * self.rate
            context.bit_rate = int(self.megabits * 1e6 if self.megabits else needed)
        else:
            context.bit_rate = 0
        context.options = options


def check_size(height: int, width: int) -> None:
    if max(height, width) > _LONGEST_SIDE or height * width > _MOST_PIXELS:
        raise OutputError(
            f"video cannot be {width} x {height}, over {_LONGEST_SIDE} x "
            f"{_MOST_PIXELS // _LONGEST_SIDE}: use --output-scale 2, or --roi"
        )
    if height % 2 or width % 2:
        raise OutputError(f"video cannot be {width} x {height}: use an --roi with even sides")


def choose_encoder(encoding: Encoding, container: str, named: str | None) -> tuple[str, str]:
    """Its name and pixel layout. One that the user named is never replaced."""
    codecs = (
        ("vp9",) if container == "webm" else ("h264",) if container == "flv" else ("h264", "hevc")
    )
    names = [f"{codec}_{kind}" for codec in codecs for kind in _HARDWARE]
    names = [named] if named else [*names, *(_SOFTWARE[codec] for codec in codecs)]
    why = ""
    for name in names:
        try:
            return name, _working_layout(name, encoding)
        except (av.FFmpegError, ValueError) as error:
            why = reason(error)
    height, width = encoding.size
    subject = f"{named} cannot" if named else "no encoder can"
    raise OutputError(f"{subject} encode {width} x {height} here ({why})")


def _working_layout(name: str, encoding: Encoding) -> str:
    codec = av.Codec(name, "w")
    taken = {layout.name for layout in codec.video_formats or ()}
    layout = next((x for x in encoding.colour.layouts if x in taken or not taken), None)
    if codec.type != "video" or layout is None:
        raise ValueError(f"it does not take {encoding.colour.layouts[0]} video")
    context: Any = codec.create("video")
    encoding.configure(context, layout)
    context.open()  # a hardware encoder is listed whether or not its device is here
    return layout
