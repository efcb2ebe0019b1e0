"""The region that is upscaled, which may move, and the output's size, which may not."""

from collections.abc import Sequence
from operator import index
from typing import NamedTuple

from rs_engine.errors import InputError
from rs_engine.pipeline.frames import Roi, region_of


class Box(NamedTuple):
    """A region, in the source's pixels."""

    left: int
    top: int
    width: int
    height: int

    @classmethod
    def inside(cls, roi: Roi | None, frame: "Box") -> "Box":
        rows, columns = region_of(roi, frame.height, frame.width, "the video")
        return cls(columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    @property
    def on_even_pixels(self) -> "Box":
        """The least such box around it."""
        left, top = self.left % 2, self.top % 2
        width, height = (side + side % 2 for side in (self.width + left, self.height + top))
        return Box(self.left - left, self.top - top, width, height)


class Viewport:
    """Any thread may `move` it. `size` is the output's height and width."""

    def __init__(self, frame: Box, roi: Roi | None, scale: int) -> None:
        self.frame, self.is_fixed = frame, False
        self.region = self._first = Box.inside(roi, frame)
        self.size = self.region.height * scale, self.region.width * scale

    def fit(self, screen: tuple[int, int], pixel_shape: float, is_sideways: bool) -> None:
        """Makes the output as large as a player can show whole on a screen's width and height."""
        across, down = screen[::-1] if is_sideways else screen
        height, width = self.size
        factor = min(across / (width * pixel_shape), down / height)
        self.size = _even(min(height * factor + 1, down)), _even(width * factor + 0.5)

    def move(self, roi: Roi | None) -> None:
        """To a box of the output's shape around `roi`, or the largest that there is room for."""
        asked, frame, shape = Box.inside(roi, self.frame), self.frame, self._first
        if self.is_fixed and asked != frame:
            raise InputError("the output is marked as 360 or stereo: give a region from the start")
        factor = min(
            max(asked.width / shape.width, asked.height / shape.height),
            frame.width / shape.width,
            frame.height / shape.height,
        )
        if (asked.width, asked.height) == (shape.width, shape.height):
            width, height = shape.width, shape.height
        else:
            width = min(frame.width, _even(shape.width * factor + 1))
            height = min(frame.height, _even(width * shape.height / shape.width + 1))
        left = max(0, min(asked.left + (asked.width - width) // 2, frame.width - width))
        top = max(0, min(asked.top + (asked.height - height) // 2, frame.height - height))
        self.region = Box(left - left % 2, top - top % 2, width, height)  # on whole chroma samples

    def share(self, region: Box) -> tuple[float, float, float, float]:
        width, height = self.frame.width, self.frame.height
        return region[0] / width, region[1] / height, region[2] / width, region[3] / height


def screen_of(size: Sequence[int]) -> tuple[int, int]:
    try:
        width, height = map(index, size)
    except (TypeError, ValueError):
        width = height = 0
    if min(width, height) < 2:
        raise InputError(f"a size is a width and a height of at least 2 pixels, not {size}")
    return width, height


def _even(length: float) -> int:
    return max(2, int(length) // 2 * 2)
