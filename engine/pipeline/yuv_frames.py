"""NV12 and I420 frames, on the host or a GPU, as views that a planar model's pipeline can tile."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from rs_engine.backends.contract import BYTES
from rs_engine.cuda.arrays import DeviceArray, new_like
from rs_engine.errors import InputError, OutputError
from rs_engine.graph.planar import PLANES
from rs_engine.pipeline.frames import Roi, check_frame, check_out, region_of, size_of
from rs_engine.pipeline.gpu_frames import Loan
from rs_engine.pipeline.pending import Pending
from rs_engine.pipeline.pipeline import Pipeline
from rs_engine.pipeline.planes import Planes
from rs_engine.pixels import Pixels


def start_yuv(
    pipeline: Pipeline, pixel_format: str, frame: Any, out: Any, roi: Roi | None, stream: Any
) -> Pending[Any]:
    """Starts a (height * 3 / 2, width) frame. Nothing is packed or unpacked on the host."""
    loan = Loan(pipeline, stream)
    source = loan.view(frame)
    height, width = _size_of(source, pixel_format)
    whole = region_of(roi, height, width)
    if any(end % 2 for side in whole for end in (side.start, side.stop)):
        raise InputError(f"in {pixel_format} a region is four even numbers, not {roi}")
    rows, columns = (slice(side.start // 2, side.stop // 2) for side in whole)
    down, across = size_of(whole, pipeline.info.scale)
    shape = down * 3 // 2, across
    if isinstance(source, DeviceArray):
        loan.check_size(height // 2, width // 2, unit=2)
        out = new_like(frame, shape) if out is None else out
    elif out is None:
        out = pipeline.runner.empty(shape, BYTES)
    elif isinstance(out, np.ndarray) and np.may_share_memory(out, frame):
        raise OutputError("out overlaps the frame")
    target = loan.view(out)
    check_out(target, shape, BYTES)
    if isinstance(source, np.ndarray) and not _is_packed(source, pixel_format):
        source = np.ascontiguousarray(source)
    if not (_is_packed(source, pixel_format) and _is_packed(target, pixel_format)):
        what = "each row" if pixel_format == "nv12" else "the whole array"
        raise InputError(f"in {pixel_format}, {what} must be contiguous: make it so first")
    planes = planes_in(source, pixel_format), planes_in(target, pixel_format)
    return loan.start(*planes, (rows, columns)).then(lambda _: out)


def planes_in(frame: Pixels | DeviceArray, pixel_format: str) -> Planes:
    """Views of its even rows, its odd rows and its chroma."""
    (height, width), pitch = _size_of(frame, pixel_format), frame.strides[0]
    down, across, chroma = height // 2, width // 2, height * pitch
    places = [(0, 2 * pitch), (pitch, 2 * pitch)]  # the first byte, and the bytes to the next row
    if pixel_format == "nv12":
        places += [(chroma, pitch)]
    else:
        places += [(chroma, across), (chroma + down * across, across)]

    def view(first: int, step: int, bands: int) -> Any:
        shape, strides = (down, across, bands), (step, bands, 1)
        if isinstance(frame, DeviceArray):
            return replace(frame, address=frame.address + first, shape=shape, strides=strides)
        return as_strided(frame[first // pitch :, first % pitch :], shape, strides)

    return Planes([view(*at, n) for at, n in zip(places, PLANES[pixel_format], strict=True)])


def _size_of(frame: Pixels | DeviceArray, pixel_format: str) -> tuple[int, int]:
    if isinstance(frame, np.ndarray):
        check_frame(frame)
    rows, width = frame.shape if len(frame.shape) == 2 else (0, 0)
    if frame.dtype != BYTES or not rows * width or rows % 3 or width % 2:
        raise InputError(
            f"an {pixel_format} frame is (height * 3 / 2, width) of uint8, with an even height and "
            f"width, but this is {frame.shape} of {frame.dtype}"
        )
    return rows // 3 * 2, width


def _is_packed(frame: Pixels | DeviceArray, pixel_format: str) -> bool:
    (pitch, step), width = frame.strides, frame.shape[1]
    return step == 1 and (pitch >= width if pixel_format == "nv12" else pitch == width)
