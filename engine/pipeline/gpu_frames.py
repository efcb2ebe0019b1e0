"""Frames and results that stay on the GPU."""

from typing import Any

from rs_engine.backends.contract import BYTES, FLOATS
from rs_engine.cuda.arrays import DeviceArray, handle_of, is_on_gpu, new_like
from rs_engine.cuda.ordering import CallerStream
from rs_engine.errors import InputError
from rs_engine.pipeline.frames import (
    Roi,
    check_frame,
    check_out,
    has_packed_rows,
    region_of,
    size_of,
)
from rs_engine.pipeline.pending import Pending
from rs_engine.pipeline.pipeline import Pipeline
from rs_engine.pipeline.runners.device import DeviceRunner


def start_on_gpu(
    pipeline: Pipeline, frame: Any, out: Any, roi: Roi | None, stream: Any
) -> Pending[Any]:
    """Starts a frame of which the input, `out` or both are GPU arrays, in the caller's thread."""
    runner, info, handle = pipeline.runner, pipeline.info, handle_of(stream)
    if not isinstance(runner, DeviceRunner):
        raise InputError(
            f"this engine runs on {runner.device_name}: GPU arrays need one on a single GPU"
        )
    if info.task != "upscale" or info.fixed_size:
        raise InputError("cloud models, and models of a fixed size, take NumPy arrays")
    streams: list[CallerStream | None] = []

    def viewed(array: Any) -> Any:
        if not is_on_gpu(array):
            check_frame(array)
            return array
        view, caller = runner.borrow(array, handle)
        streams.append(caller)
        return view

    source = viewed(frame)
    if (
        len(source.shape) != 3
        or source.shape[2] != info.bands
        or source.dtype not in (BYTES, FLOATS)
    ):
        raise InputError(
            f"on a GPU a frame is (height, width, {info.bands}), in uint8 or in float32 from 0 to "
            f"1, but this is {source.shape} of {source.dtype}"
        )
    if any(not side or side % info.size_multiple for side in source.shape[:2]):
        raise InputError(f"on a GPU a frame's sides are positive multiples of {info.size_multiple}")
    region = region_of(roi, *source.shape[:2])
    shape = (*size_of(region, info.scale), info.output_bands)
    out = new_like(frame, shape) if out is None else out
    target = viewed(out)
    check_out(target, shape, source.dtype)
    if not has_packed_rows(target) or (
        isinstance(source, DeviceArray) and not has_packed_rows(source)
    ):
        raise InputError("with GPU arrays, each row must be contiguous: make the array so first")
    if (serving := pipeline.serving(source.dtype)) is not pipeline:
        return start_on_gpu(serving, frame, out, roi, stream)
    try:
        pending = pipeline.start_together([source], region=region, into=[target])
    finally:
        runner.hand_back([caller for caller in streams if caller])
    if not all(streams):
        pending.wait()  # with no stream to hold back, only the host can keep the order
    return pending.then(lambda _: out)
