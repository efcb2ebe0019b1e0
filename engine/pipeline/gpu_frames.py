"""Frames and results that stay on the GPU."""

from typing import Any

from rs_engine.backends.contract import BYTES, FLOATS
from rs_engine.cuda.arrays import DeviceArray, handle_of, is_on_gpu, new_like
from rs_engine.cuda.ordering import CallerStream
from rs_engine.errors import InputError
from rs_engine.pipeline.frames import (
    Region,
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


class Loan:
    """The arrays of one call. Work on those on a GPU is ordered on their owners' streams."""

    def __init__(self, pipeline: Pipeline, stream: Any) -> None:
        self._pipeline, self._stream = pipeline, stream
        self._callers: list[CallerStream | None] = []

    def view(self, array: Any) -> Any:
        """A DeviceArray, or the NumPy array itself."""
        if not is_on_gpu(array):
            check_frame(array)
            return array
        runner, info = self._runner, self._pipeline.info
        if info.task != "upscale" or info.fixed_size:
            raise InputError("cloud models, and models of a fixed size, take NumPy arrays")
        view, caller = runner.borrow(array, handle_of(self._stream))
        self._callers.append(caller)
        return view

    def check_size(self, height: int, width: int, unit: int = 1) -> None:
        """Only host arrays can be padded. The sides are in squares of `unit` pixels."""
        multiple = self._pipeline.info.size_multiple
        if any(not side or side % multiple for side in (height, width)):
            raise InputError(
                f"on a GPU a frame's sides are positive multiples of {multiple * unit}"
            )

    def start(self, source: Any, target: Any, region: Region) -> Pending[Any]:
        try:
            pending = self._pipeline.start_together([source], region=region, into=[target])
        finally:
            if self._callers:
                self._runner.hand_back([caller for caller in self._callers if caller])
        if not all(self._callers):
            pending.wait()  # with no stream to hold back, only the host can keep the order
        return pending

    @property
    def _runner(self) -> DeviceRunner:
        if not isinstance(runner := self._pipeline.runner, DeviceRunner):
            raise InputError(
                f"this engine runs on {runner.device_name}: GPU arrays need one on a single GPU"
            )
        return runner


def start_on_gpu(
    pipeline: Pipeline, frame: Any, out: Any, roi: Roi | None, stream: Any
) -> Pending[Any]:
    """Starts a frame of which the input, `out` or both are GPU arrays, in the caller's thread."""
    loan, info = Loan(pipeline, stream), pipeline.info
    source = loan.view(frame)
    if (
        len(source.shape) != 3
        or source.shape[2] != info.bands
        or source.dtype not in (BYTES, FLOATS)
    ):
        raise InputError(
            f"on a GPU a frame is (height, width, {info.bands}), in uint8 or in float32 from 0 to "
            f"1, but this is {source.shape} of {source.dtype}"
        )
    loan.check_size(*source.shape[:2])
    region = region_of(roi, *source.shape[:2])
    shape = (*size_of(region, info.scale), info.output_bands)
    out = new_like(frame, shape) if out is None else out
    target = loan.view(out)
    check_out(target, shape, source.dtype)
    if not has_packed_rows(target) or (
        isinstance(source, DeviceArray) and not has_packed_rows(source)
    ):
        raise InputError("with GPU arrays, each row must be contiguous: make the array so first")
    if (serving := pipeline.serving(source.dtype)) is not pipeline:
        return start_on_gpu(serving, frame, out, roi, stream)
    return loan.start(source, target, region).then(lambda _: out)
