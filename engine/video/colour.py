"""Between a video's own pixels and the network's RGB, keeping its matrix, range and depth."""

import av
from av.video.reformatter import ColorRange, VideoReformatter

from rs_engine.pixels import Pixels

# By the numbers that ITU-T H.273 gives them.
_BT709, _UNSPECIFIED, _BT601 = 1, 2, 6
_MATRICES = (_BT709, 4, 5, _BT601, 7, 9)
# swscale's bilinear, full chroma out and in, and accurate rounding, which PyAV 17 does not name.
# The quick defaults darken the picture by a level.
_EXACT = 0x2 | 0x2000 | 0x4000 | 0x40000


class Colour:
    """The first frame fixes the size and the look. Later ones that differ are converted to it."""

    def __init__(self, first: av.VideoFrame, output_size: tuple[int, int]) -> None:
        self.height, self.width = first.height, first.width
        self.is_deep = max(part.bits for part in first.format.components) > 8
        # Not rgb48: with these flags, swscale makes a wrong picture of 4:2:0 in it.
        self._rgb = "gbrpf32le" if self.is_deep else "rgb24"
        self._matrix = _matrix_of(first)
        self._range = ColorRange.MPEG if first.format.is_rgb else _range_of(first)
        self.layouts = _layouts_like(first.format.name, self.is_deep)
        matrix = first.colorspace if first.colorspace in _MATRICES else self._matrix
        # Players guess an unstated matrix from the size, which is about to change.
        if first.colorspace == _UNSPECIFIED and _guessed(*output_size) == self._matrix:
            matrix = _UNSPECIFIED
        stated = first.color_range or self._range == ColorRange.JPEG
        self.tags = {
            "colorspace": matrix,
            "color_range": int(self._range) if stated else 0,
            "color_primaries": first.color_primaries,
            "color_trc": first.color_trc,
        }
        self._inwards, self._outwards = VideoReformatter(), VideoReformatter()

    def to_rgb(self, picture: av.VideoFrame) -> Pixels:
        """uint8 or, for deep video, float32 in [0, 1]."""
        picture.colorspace = _matrix_of(picture)  # a conversion takes its matrix from here
        rgb = self._inwards.reformat(
            picture,
            self.width,
            self.height,
            self._rgb,
            src_color_range=_range_of(picture),
            dst_color_range=ColorRange.JPEG,
            interpolation=_EXACT,
        ).to_ndarray()
        return rgb.clip(0, 1) if self.is_deep else rgb

    def from_rgb(self, pixels: Pixels, layout: str) -> av.VideoFrame:
        wrap = av.VideoFrame.from_ndarray if self.is_deep else av.VideoFrame.from_numpy_buffer
        rgb = wrap(pixels, self._rgb)
        rgb.colorspace = self._matrix
        picture = self._outwards.reformat(
            rgb,
            format=layout,
            src_color_range=ColorRange.JPEG,
            dst_color_range=self._range,
            interpolation=_EXACT,
        )
        for name, value in self.tags.items():
            setattr(picture, name, value)
        return picture


def _guessed(height: int, width: int) -> int:
    return _BT709 if width >= 1280 or height > 576 else _BT601


def _matrix_of(picture: av.VideoFrame) -> int:
    if picture.colorspace in _MATRICES:
        return picture.colorspace
    return _BT709 if picture.format.is_rgb else _guessed(picture.height, picture.width)


def _range_of(picture: av.VideoFrame) -> ColorRange:
    full = picture.format.is_rgb or picture.format.name.startswith(("yuvj", "gray"))
    return ColorRange(picture.color_range or (ColorRange.JPEG if full else ColorRange.MPEG))


def _layouts_like(name: str, is_deep: bool) -> list[str]:
    """The source's own chroma first, then what every encoder takes. Never fewer bits."""
    chroma = next((c for c in ("422", "444") if name.startswith((f"yuv{c}", f"yuvj{c}"))), "420")
    if is_deep:
        return [f"yuv{chroma}p10le", "yuv420p10le", "p010le"]
    return [f"yuv{chroma}p", "yuv420p", "nv12"]
