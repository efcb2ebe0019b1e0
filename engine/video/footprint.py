"""The ground that a region of a frame shows, from what telemetry says of the whole frame.

Items go by their tags in MISB ST 0601, and their values are in degrees.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from rs_engine.pixels import Pixels

FIELDS_OF_VIEW, CENTRE = (16, 17), (23, 24)
OFFSET_CORNERS, CORNERS = range(26, 34), range(82, 90)  # clockwise from the upper left
# The sensor's pointing, the slant range to the centre, and the centre's two heights.
_OF_THE_CENTRE = (18, 19, 20, 21, 25, 78, *CENTRE)
# Target width, in its two forms; the track gate's size; and VMTI, which counts pixels.
_OF_THE_SIZE = (22, 96, 43, 44, 74, *FIELDS_OF_VIEW, *OFFSET_CORNERS, *CORNERS)
_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])

Share: TypeAlias = tuple[float, float, float, float]
"""A region's left, top, width and height, as shares of the frame's."""


def for_region(values: Mapping[int, float], region: Share) -> dict[int, float | None]:
    """The items that change. None is for one that cannot be worked out, and must be left out."""
    left, top, width, height = region
    is_centred = math.isclose(2 * left + width, 1) and math.isclose(2 * top + height, 1)
    new: dict[int, float | None] = dict.fromkeys(_OF_THE_SIZE)
    new |= {} if is_centred else dict.fromkeys(_OF_THE_CENTRE)
    for tag, first, size in zip(FIELDS_OF_VIEW, (left, top), (width, height), strict=True):
        if tag in values:
            reach = math.tan(math.radians(values[tag]) / 2)
            near, far = (math.atan((2 * edge - 1) * reach) for edge in (first, first + size))
            new[tag] = math.degrees(far - near)

    centre, corners, offsets = (_points(values, t) for t in (CENTRE, CORNERS, OFFSET_CORNERS))
    if corners is None and centre is not None and offsets is not None:
        corners = centre + offsets
    points = np.vstack([_UNIT_SQUARE, [0.5, 0.5]]) * (width, height) + (left, top)
    if corners is None or (ground := _on_the_ground(corners, points)) is None:
        return new
    if not is_centred or centre is None:
        centre = ground[4:]
        new |= _items(CENTRE, centre)
    return new | _items(CORNERS, ground[:4]) | _items(OFFSET_CORNERS, ground[:4] - centre)


def _on_the_ground(corners: Pixels, points: Pixels) -> Pixels | None:
    """By the homography through the frame's corners, which takes the ground to be flat."""
    local, rows = _wrapped(corners - corners[0]), []
    for (x, y), (u, v) in zip(_UNIT_SQUARE, local, strict=True):
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    try:
        homography = np.append(np.linalg.solve(rows, local.ravel()), 1).reshape(3, 3)
    except np.linalg.LinAlgError:
        return None
    if (_UNIT_SQUARE @ homography[2, :2] + 1 <= 0).any():  # no camera sees such a shape
        return None
    projected = np.column_stack([points, np.ones(len(points))]) @ homography.T
    return np.asarray(corners[0] + projected[:, :2] / projected[:, 2:])


def _points(values: Mapping[int, float], tags: Sequence[int]) -> Pixels | None:
    """Rows of latitude and longitude."""
    if all(tag in values for tag in tags):
        return np.reshape([values[tag] for tag in tags], (-1, 2))
    return None


def _items(tags: Sequence[int], points: Pixels) -> dict[int, float]:
    return dict(zip(tags, _wrapped(points).ravel().tolist(), strict=True))


def _wrapped(degrees: Pixels) -> Pixels:
    return np.asarray((degrees + 180) % 360 - 180)
