"""The JPEGs of one view of a frame: a part of the result, the same part before, and an overview."""

import base64
import io
import math
from typing import NamedTuple

import av
from av.filter import Graph
from PIL import Image

from rs_engine.video.monitor import Upscaled
from rs_engine.video.viewport import Box

_MOST_PIXELS, _OVERVIEW_SIDE = 3840 * 2160, 640
_MARGIN = 2  # source pixels, which a browser's interpolation reads


class View(NamedTuple):
    """A part of the result, and the screen's pixels for each of its own."""

    box: Box
    zoom: float


def pictures_of(frame: Upscaled, view: View) -> dict[str, object]:
    """`before` and `after` each say where they lie, in the result's pixels."""
    result, conversion, region = frame.picture, frame.conversion, frame.region
    box = _clipped(view.box, result.width, result.height).on_even_pixels
    zoom = min(1, view.zoom, math.sqrt(_MOST_PIXELS / (box.width * box.height)))
    size = math.ceil(box.height * zoom), math.ceil(box.width * zoom)
    after = Image.fromarray(conversion.as_rgb(_cropped(result, box), size))

    colour = conversion.colour
    whole = Image.fromarray(conversion.as_rgb(frame.original, (colour.height, colour.width)))
    across, down = result.width / region.width, result.height / region.height
    wanted = (box.left / across, box.top / down, box.width / across, box.height / down)
    grown = (-_MARGIN, -_MARGIN, 2 * _MARGIN + 2, 2 * _MARGIN + 2)
    part = _clipped(Box(*(int(a) + b for a, b in zip(wanted, grown, strict=True))), *region[2:])
    left, top = region.left + part.left, region.top + part.top
    before = whole.crop((left, top, left + part.width, top + part.height))
    place = part.left * across, part.top * down, part.width * across, part.height * down
    whole.thumbnail((_OVERVIEW_SIDE, _OVERVIEW_SIDE), Image.Resampling.BOX)
    return {
        "after": {"url": _data_url(after), "box": box},
        "before": {"url": _data_url(before), "box": place},
        "overview": {"url": _data_url(whole), "box": (0, 0, colour.width, colour.height)},
    }


def _clipped(box: Box, width: int, height: int) -> Box:
    """Never empty."""
    left, top = max(0, min(box.left, width - 1)), max(0, min(box.top, height - 1))
    right, bottom = min(width, box.left + box.width), min(height, box.top + box.height)
    return Box(left, top, max(1, right - left), max(1, bottom - top))


def _cropped(picture: av.VideoFrame, box: Box) -> av.VideoFrame:
    """With no copy, so that only what is shown is converted."""
    graph = Graph()
    facts = f"video_size={picture.width}x{picture.height}:pix_fmt={picture.format.name}"
    facts += f":time_base=1:colorspace={picture.colorspace}:range={picture.color_range}"
    crop = graph.add("crop", f"{box.width}:{box.height}:{box.left}:{box.top}")
    graph.link_nodes(graph.add("buffer", facts), crop, graph.add("buffersink")).configure()
    graph.vpush(picture)
    return graph.vpull()


def _data_url(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=92, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
