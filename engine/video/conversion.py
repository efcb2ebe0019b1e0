"""Between decoded pictures and the engine's arrays: as 4:2:0, as deep grey, or else as RGB."""

from collections.abc import Collection
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from rs_engine.graph.info import ModelInfo
from rs_engine.pictures.patterns import as_bytes
from rs_engine.pictures.resample import bicubic
from rs_engine.pictures.values import ValueRange
from rs_engine.pipeline.yuv_frames import planes_in
from rs_engine.pixels import Pixels
from rs_engine.video.colour import MATRIX_NAMES, Colour
from rs_engine.video.viewport import Box

_PIXEL_FORMATS = {"yuv420p": "i420", "yuvj420p": "i420", "nv12": "nv12"}


class Conversion:
    """Through RGB, which serves every layout. One thread decodes into it, and one takes from it."""

    def __init__(self, colour: Colour) -> None:
        self.colour = colour
        self.settings: dict[str, Any] = {"pixel_format": "rgb"}  # the engine's
        self.dtype: type = np.float32 if colour.is_deep else np.uint8

    def pixels(self, picture: av.VideoFrame) -> Pixels:
        return self.colour.to_rgb(picture)

    def for_engine(self, pixels: Pixels) -> Pixels:
        return pixels[..., :3]

    def roi(self, region: Box) -> Box:
        """What the engine is asked for."""
        return region

    def picture(self, result: Pixels, pixels: Pixels, region: Box) -> av.VideoFrame:
        """Of the engine's result for that region of `pixels`."""
        if self.colour.has_alpha:
            # Not by the network: what is opaque or clear must stay exactly so.
            alpha = bicubic(np.ascontiguousarray(pixels[region.slices][..., 3]), *result.shape[:2])
            result = np.dstack([result, alpha.clip(0, 1) if self.colour.is_deep else alpha])
        wrap = (
            av.VideoFrame.from_ndarray if self.colour.is_deep else av.VideoFrame.from_numpy_buffer
        )
        return wrap(result, self.colour.rgb_layout)

    def as_rgb(self, picture: av.VideoFrame, size: tuple[int, int]) -> Pixels:
        """8 bits, to look at. Any thread may call it."""
        return self.colour.converted(picture, "rgb24", size, VideoReformatter()).to_ndarray()


class _Yuv(Conversion):
    """The engine takes the decoder's planes, and the encoder takes the engine's, uncopied."""

    def __init__(self, colour: Colour, layout: str, scale: int) -> None:
        super().__init__(colour)
        self._layout, self._scale, self._reformatter = layout, scale, VideoReformatter()
        self.settings = {
            "pixel_format": _PIXEL_FORMATS[layout],
            "matrix": MATRIX_NAMES[colour.matrix],
            "full_range": colour.range == ColorRange.JPEG,
            "chroma_location": "center" if colour.has_centred_chroma else "left",
        }

    def pixels(self, picture: av.VideoFrame) -> Pixels:
        colour, form = self.colour, _PIXEL_FORMATS.get(picture.format.name)
        if not (form and colour.matches(picture)):
            picture, form = av.VideoFrame.from_ndarray(colour.to_rgb(picture)), None
        if form != self.settings["pixel_format"]:
            size = colour.height, colour.width
            picture = colour.converted(picture, self._layout, size, self._reformatter)
        return picture.to_ndarray()

    def for_engine(self, pixels: Pixels) -> Pixels:
        return pixels

    def roi(self, region: Box) -> Box:
        return region.on_even_pixels

    def picture(self, result: Pixels, pixels: Pixels, region: Box) -> av.VideoFrame:
        if (around := self.roi(region)) != region:
            inner = region._replace(left=region.left - around.left, top=region.top - around.top)
            squares, form = (
                Box(*(n * self._scale // 2 for n in inner)),
                self.settings["pixel_format"],
            )
            whole, result = result, np.empty((3 * squares.height, 2 * squares.width), np.uint8)
            planes_in(result, form)[:] = planes_in(whole, form)[squares.slices]
        return av.VideoFrame.from_numpy_buffer(result, self._layout)


class _DeepGrey(Conversion):
    """A thermal camera's counts, in one range for the whole run: that around the first frame's.

    What passes that range later is kept too, without the network's detail.
    """

    def __init__(self, colour: Colour, first: av.VideoFrame) -> None:
        super().__init__(colour)
        self._layout, self._reformatter = colour.layouts(alpha=False)[0], VideoReformatter()
        self._shown = ValueRange.of(self.pixels(first))
        black, white = self._shown.of_band(0)
        margin = max(1, (white - black) / 2)
        self._range = ValueRange(black - margin, white + margin)

    def pixels(self, picture: av.VideoFrame) -> Pixels:
        size = self.colour.height, self.colour.width
        counts = self.colour.converted(picture, self._layout, size, self._reformatter)
        return counts.to_ndarray()[..., None]

    def for_engine(self, pixels: Pixels) -> Pixels:
        return self._range.normalise(pixels)

    def picture(self, result: Pixels, pixels: Pixels, region: Box) -> av.VideoFrame:
        counts = self._range.restore(result, pixels[region.slices])[..., 0]
        return av.VideoFrame.from_ndarray(counts.clip(0, 2**self.colour.bits - 1), self._layout)

    def as_rgb(self, picture: av.VideoFrame, size: tuple[int, int]) -> Pixels:
        counts = self.colour.converted(picture, self._layout, size, VideoReformatter()).to_ndarray()
        return as_bytes(self._shown.normalise(counts[..., None])).repeat(3, axis=2)


def conversion_for(
    colour: Colour, first: av.VideoFrame, region: Box, info: ModelInfo, layouts: Collection[str]
) -> Conversion:
    """`layouts` are those that the encoders take."""
    if colour.is_deep_grey:
        return _DeepGrey(colour, first)
    sizes = first.height, first.width, *(info.fixed_size or ()), *(n * info.scale for n in region)
    if (
        colour.layout in _PIXEL_FORMATS
        and colour.matrix in MATRIX_NAMES
        and info.bands == info.output_bands == 3
        and not any(size % 2 for size in sizes)
    ):
        return _Yuv(colour, "nv12" if set(layouts) == {"nv12"} else "yuv420p", info.scale)
    return Conversion(colour)
