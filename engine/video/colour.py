"""A video's matrix, range and depth, and the pixel layouts that keep them."""

import av
from av.video.reformatter import ColorRange, VideoReformatter

from rs_engine.pixels import Pixels

# By the numbers that ITU-T H.273 gives them.
_BT709, _UNSPECIFIED, _BT601 = 1, 2, 6
MATRIX_NAMES = {_BT709: "bt709", 5: "bt601", _BT601: "bt601", 9: "bt2020"}
_MATRICES = (*MATRIX_NAMES, 4, 7)
_CENTRED_CHROMA = 2
# swscale's full chroma out and in, and accurate rounding, which PyAV 17 does not name.
# The quick defaults darken the picture by a level.
_EXACT = 0x2000 | 0x4000 | 0x40000
_BILINEAR, _BICUBIC, _AREA = 0x2, 0x4, 0x20


class Colour:
    """The first frame fixes the size and the look. Later ones that differ are converted to it.

    `to_rgb` belongs to one thread, and `encodable` to one.
    """

    def __init__(self, first: av.VideoFrame, output_size: tuple[int, int]) -> None:
        self.height, self.width, self.output_size = first.height, first.width, output_size
        self.layout, parts = first.format.name, first.format.components
        self.bits = max(part.bits for part in parts)
        self.is_deep, self.has_alpha = self.bits > 8, any(part.is_alpha for part in parts)
        self.is_deep_grey = self.is_deep and self.layout.startswith("gray")
        # Not rgb48: with these flags, swscale makes a wrong picture of 4:2:0 in it.
        names = ("gbrpf32le", "gbrapf32le") if self.is_deep else ("rgb24", "rgba")
        self.rgb_layout = names[self.has_alpha]
        self.matrix = _matrix_of(first)
        self.range = ColorRange.MPEG if first.format.is_rgb else _range_of(first)
        # PyAV 17 does not tell, and nearly all video has it on the left.
        self.has_centred_chroma = getattr(first, "chroma_location", 0) == _CENTRED_CHROMA
        matrix = first.colorspace if first.colorspace in _MATRICES else self.matrix
        # Players guess an unstated matrix from the size, which is about to change.
        if first.colorspace == _UNSPECIFIED and _guessed(*output_size) == self.matrix:
            matrix = _UNSPECIFIED
        stated = first.color_range or self.range == ColorRange.JPEG
        self.tags = {
            "colorspace": matrix,
            "color_range": int(self.range) if stated else 0,
            "color_primaries": first.color_primaries,
            "color_trc": first.color_trc,
        }
        self._inwards, self._outwards = VideoReformatter(), dict[str, VideoReformatter]()

    def layouts(self, *, alpha: bool) -> tuple[str, ...]:
        """The source's own chroma first, then what every encoder takes."""
        if self.is_deep_grey:
            return (f"gray{self.bits}le", "gray16le", "gray16be")
        name = self.layout.replace("yuvj", "yuv").replace("yuva", "yuv")
        chroma = next((c for c in ("422", "444") if name.startswith(f"yuv{c}")), "420")
        if alpha:
            own = f"yuva{chroma if name.startswith('yuv') else 444}p" + "10le" * self.is_deep
            return (own, "yuva444p10le", "yuva420p", "rgba", "argb")
        if self.is_deep:
            return (f"yuv{chroma}p10le", "yuv420p10le", "p010le")
        return (f"yuv{chroma}p", "yuv420p", "nv12")

    def matches(self, picture: av.VideoFrame) -> bool:
        """Whether it has the first frame's size, matrix and range."""
        facts = picture.height, picture.width, _matrix_of(picture), _range_of(picture)
        return facts == (self.height, self.width, self.matrix, self.range)

    def to_rgb(self, picture: av.VideoFrame) -> Pixels:
        """uint8 or, for deep video, float32 in [0, 1]. Any alpha is a fourth band."""
        picture.colorspace = _matrix_of(picture)  # a conversion takes its matrix from here
        rgb = self._inwards.reformat(
            picture,
            self.width,
            self.height,
            self.rgb_layout,
            src_color_range=_range_of(picture),
            dst_color_range=ColorRange.JPEG,
            interpolation=_BILINEAR | _EXACT,
        ).to_ndarray()
        return rgb.clip(0, 1) if self.is_deep else rgb

    def converted(
        self, picture: av.VideoFrame, layout: str, size: tuple[int, int], by: VideoReformatter
    ) -> av.VideoFrame:
        """From RGB or this look, to RGB or this look. It may be the picture itself."""
        height, width = size
        is_resized = size != (picture.height, picture.width)
        if picture.format.name == layout and not is_resized:
            return picture
        is_rgb = picture.format.is_rgb, av.VideoFormat(layout).is_rgb
        before, after = (ColorRange.JPEG if rgb else self.range for rgb in is_rgb)
        kernel = _AREA if 2 * width <= picture.width else _BICUBIC if is_resized else _BILINEAR
        picture.colorspace = self.matrix
        return by.reformat(
            picture,
            width,
            height,
            layout,
            src_color_range=before,
            dst_color_range=after,
            interpolation=kernel | _EXACT * any(is_rgb),
        )

    def encodable(self, result: av.VideoFrame, layout: str) -> av.VideoFrame:
        """At the output's size. It has yet to be given the `tags`."""
        by = self._outwards.setdefault(layout, VideoReformatter())
        return self.converted(result, layout, self.output_size, by)


def _guessed(height: int, width: int) -> int:
    return _BT709 if width >= 1280 or height > 576 else _BT601


def _matrix_of(picture: av.VideoFrame) -> int:
    if picture.colorspace in _MATRICES:
        return picture.colorspace
    return _BT709 if picture.format.is_rgb else _guessed(picture.height, picture.width)


def _range_of(picture: av.VideoFrame) -> ColorRange:
    full = picture.format.is_rgb or picture.format.name.startswith(("yuvj", "gray"))
    return ColorRange(picture.color_range or (ColorRange.JPEG if full else ColorRange.MPEG))
