"""Checks what a caller hands over: the frame, the region of interest and the array to fill."""

from collections.abc import Sequence
from operator import index
from typing import TypeAlias

import numpy as np

from rs_engine.cuda.arrays import DeviceArray
from rs_engine.errors import InputError, OutputError
from rs_engine.pixels import DType, Pixels

MOST_BANDS = 64
_USUAL_BANDS = 16  # at the most: a first axis as short as this, before longer ones, holds bands

Region: TypeAlias = tuple[slice, slice]
Roi: TypeAlias = Sequence[int]
"""Left, top, width and height, in input pixels."""


def check_frame(frame: Pixels) -> None:
    if not isinstance(frame, np.ndarray):
        raise InputError(f"a frame is a NumPy or GPU array, not {type(frame).__name__}")
    if np.ma.is_masked(frame):
        raise InputError("the array has masked pixels: fill them first")
    kind, size = frame.dtype.kind, frame.dtype.itemsize
    if kind not in "uif" or size > (8 if kind == "f" else 4):
        raise InputError(f"pixels are floats or integers of up to 32 bits, not {frame.dtype}")
    first, *rest = frame.shape or (0,)
    if len(rest) == 2 and 0 < first <= _USUAL_BANDS <= rest[1] and first < min(rest):
        raise InputError(
            f"the axis order is (height, width, bands), and {frame.shape} seems to have its bands "
            "first: pass np.moveaxis(array, 0, -1)"
        )
    if frame.ndim not in (2, 3) or not frame.size or np.atleast_3d(frame).shape[2] > MOST_BANDS:
        raise InputError(
            f"a frame is (height, width) or (height, width, up to {MOST_BANDS} bands) "
            f"and not empty, but this is {frame.shape}"
        )


def region_of(roi: Roi | None, height: int, width: int, what: str = "the frame") -> Region:
    try:
        left, top, across, down = map(index, (0, 0, width, height) if roi is None else roi)
    except (TypeError, ValueError):
        raise InputError(
            f"a region is four whole numbers: left, top, width, height; not {roi}"
        ) from None
    if min(left, top, across - 1, down - 1, width - left - across, height - top - down) < 0:
        raise InputError(
            f"the region {left},{top},{across},{down} does not lie inside {what}, "
            f"which is {width} x {height}"
        )
    return slice(top, top + down), slice(left, left + across)


def size_of(region: Region, scale: int) -> tuple[int, int]:
    rows, columns = region
    return (rows.stop - rows.start) * scale, (columns.stop - columns.start) * scale


def check_out(out: Pixels | DeviceArray, shape: tuple[int, ...], dtype: DType) -> None:
    if not isinstance(out, np.ndarray | DeviceArray):
        raise OutputError(f"out is a NumPy or GPU array, not {type(out).__name__}")
    if (out.shape, out.dtype) != (shape, dtype):
        raise OutputError(f"out must be {shape} of {dtype}, not {out.shape} of {out.dtype}")
    if not (out.flags.writeable if isinstance(out, np.ndarray) else out.writeable):
        raise OutputError("out is read-only")


def has_packed_rows(array: Pixels | DeviceArray) -> bool:
    """For (H, W, C): whether the driver can copy it row by row."""
    (_, width, bands), size = array.shape, array.dtype.itemsize
    packed = array.strides[1:] == (bands * size, size)
    return packed and array.strides[0] >= width * bands * size
