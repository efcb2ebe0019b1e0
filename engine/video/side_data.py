"""What a video says of itself beside its tags: its rotation, projection and HDR."""

import struct
from dataclasses import dataclass
from fractions import Fraction

import av

_SPHERE, _STEREO, DOLBY_VISION = "360 projection", "stereo layout", "Dolby Vision metadata"
_MASTERING, _LIGHT = "HDR10 mastering display", "HDR10 light levels"
HDR10 = {_MASTERING, _LIGHT}
ROTATION = "rotation"
# PyAV can set these on a stream only by copying another of the same codec.
OF_THE_STREAM = {_SPHERE, _STEREO, "ICC profile"}
_NAMES = {
    "SPHERICAL": _SPHERE,
    "STEREO3D": _STEREO,
    "ICC_PROFILE": "ICC profile",
    "MASTERING_DISPLAY_METADATA": _MASTERING,
    "CONTENT_LIGHT_LEVEL": _LIGHT,
    "DISPLAYMATRIX": ROTATION,
    "A53_CC": "closed captions",
    "S12M_TIMECODE": "frames' own timecodes",
    "DYNAMIC_HDR_PLUS": "HDR10+ metadata",
    "DYNAMIC_HDR_VIVID": "HDR Vivid metadata",
    "DOVI_METADATA": DOLBY_VISION,
    "AMBIENT_VIEWING_ENVIRONMENT": "ambient viewing environment",
}
_MISB_TIME = b"MISPmicrosectime"
_ONE = 1 << 16  # in a display matrix


@dataclass(frozen=True)
class SideData:
    """A first frame's, by the names that users are told."""

    found: dict[str, bytes]

    @classmethod
    def of(cls, first: av.VideoFrame) -> "SideData":
        get = first.side_data.get
        found = {name: bytes(data) for kind, name in _NAMES.items() if (data := get(kind))}
        if (sei := get("SEI_UNREGISTERED")) and bytes(sei).startswith(_MISB_TIME):
            found["frames' MISB time stamps"] = bytes(sei)
        return cls(found)

    @property
    def is_projected(self) -> bool:
        """Whether it says something of the whole frame that no region would bear out."""
        return _SPHERE in self.found or _STEREO in self.found

    @property
    def display_matrix(self) -> tuple[int, ...] | None:
        return struct.unpack("=9i", self.found[ROTATION]) if ROTATION in self.found else None

    @property
    def turn(self) -> tuple[float, float, float, float]:
        """The a, b, c and d of the transform that a player applies, as CSS has them."""
        a, b, _, c, d, *_ = self.display_matrix or (_ONE, 0, 0, 0, _ONE)
        return a / _ONE, b / _ONE, c / _ONE, d / _ONE

    @property
    def hdr10(self) -> tuple[str, str]:
        """The mastering display and the light levels, as x264 and x265 take them, or empty."""
        display = light = ""
        if data := self.found.get(_MASTERING):
            numbers = struct.unpack_from("=20i", data)
            values = [Fraction(n, d or 1) for n, d in zip(numbers[::2], numbers[1::2], strict=True)]
            rx, ry, gx, gy, bx, by, wx, wy = (round(50_000 * value) for value in values[:8])
            least, most = (round(10_000 * value) for value in values[8:])
            display = f"G({gx},{gy})B({bx},{by})R({rx},{ry})WP({wx},{wy})L({most},{least})"
        if data := self.found.get(_LIGHT):
            light = "{},{}".format(*struct.unpack_from("=2I", data))
        return display, light
