"""Streams, and the events and graphs that go on them."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import pairwise
from math import prod
from typing import Any, Literal, NamedTuple

from rs_engine.cuda import driver
from rs_engine.cuda.arrays import DeviceArray
from rs_engine.errors import BackendError
from rs_engine.pixels import Pixels


class Rows(NamedTuple):
    memory: Literal["HOST", "DEVICE", "UNIFIED"]
    address: int
    pitch: int

    @classmethod
    def of(cls, array: Pixels | DeviceArray) -> "Rows":
        if isinstance(array, DeviceArray):
            return cls("UNIFIED", array.address, array.strides[0])  # it may be another context's
        return cls("HOST", array.ctypes.data, array.strides[0])


class Event:
    def __init__(self) -> None:
        self.handle = driver.call("cuEventCreate", 0)

    def seconds_since(self, start: "Event") -> float:
        return float(driver.call("cuEventElapsedTime", start.handle, self.handle)) / 1e3

    def close(self) -> None:
        driver.call("cuEventDestroy", self.handle)


class Graph:
    def __init__(self, captured: Any) -> None:
        self.handle = driver.call("cuGraphInstantiate", captured, 0)

    def close(self) -> None:
        driver.call("cuGraphExecDestroy", self.handle)


class Stream:
    """A stream that neither waits for the host's default stream nor holds it up."""

    def __init__(self) -> None:
        flags = driver.bindings().CUstream_flags
        self.handle = driver.call("cuStreamCreate", flags.CU_STREAM_NON_BLOCKING)

    def upload(self, address: int, source: Pixels) -> None:
        """Queues a copy from the host to the device.

        `source` is contiguous, and must stay unchanged until the stream has passed the copy.
        """
        driver.call("cuMemcpyHtoDAsync", address, source.ctypes.data, source.nbytes, self.handle)

    def copy_rows(self, target: Rows, source: Rows, width: int, count: int) -> None:
        """Queues a copy of `count` rows of `width` bytes."""
        cu = driver.bindings()
        copy = cu.CUDA_MEMCPY2D()
        for side, rows in (("src", source), ("dst", target)):
            setattr(
                copy, f"{side}MemoryType", getattr(cu.CUmemorytype, f"CU_MEMORYTYPE_{rows.memory}")
            )
            setattr(copy, f"{side}Host" if rows.memory == "HOST" else f"{side}Device", rows.address)
            setattr(copy, f"{side}Pitch", rows.pitch)
        copy.WidthInBytes, copy.Height = width, count
        driver.call("cuMemcpy2DAsync", copy, self.handle)

    def download(self, target: Pixels | DeviceArray, address: int, pitch: int) -> None:
        """Fills each contiguous row of `target` from device rows that lie `pitch` bytes apart."""
        width = prod(target.shape[1:]) * target.dtype.itemsize
        self.copy_rows(Rows.of(target), Rows("DEVICE", address, pitch), width, target.shape[0])

    def zero(self, address: int, size: int) -> None:
        driver.call("cuMemsetD8Async", address, 0, size, self.handle)

    def record(self, event: Event) -> None:
        driver.call("cuEventRecord", event.handle, self.handle)

    def wait_for(self, event: Event) -> None:
        driver.call("cuStreamWaitEvent", self.handle, event.handle, 0)

    def capture(self, enqueue: Callable[[], None]) -> Graph | None:
        """Records what `enqueue` puts on this stream, without running it.

        None if another thread spoilt the recording, as a wait for the whole device does.
        """
        # Relaxed, because the garbage collector may free a pinned result in mid-capture.
        mode = driver.bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        driver.call("cuStreamBeginCapture", self.handle, mode)
        try:
            enqueue()
        except BaseException as error:
            if (captured := driver.end_capture(self.handle)) is not None:
                driver.call("cuGraphDestroy", captured)
            elif isinstance(error, BackendError):
                return None
            raise
        if (captured := driver.end_capture(self.handle)) is None:
            return None
        try:
            return Graph(captured)
        finally:
            driver.call("cuGraphDestroy", captured)

    def launch(self, graph: Graph) -> None:
        driver.call("cuGraphLaunch", graph.handle, self.handle)

    def time(self, enqueue: Callable[[], None], repeats: int) -> list[float]:
        """The seconds that the device takes over each of several runs."""
        with ExitStack() as events:
            marks = [events.enter_context(closing(Event())) for _ in range(repeats + 1)]
            self.record(marks[0])
            for mark in marks[1:]:
                enqueue()
                self.record(mark)
            self.synchronise()
            return [end.seconds_since(start) for start, end in pairwise(marks)]

    def has_finished(self) -> bool:
        return driver.has_finished(self.handle)

    def synchronise(self) -> None:
        driver.call("cuStreamSynchronize", self.handle)

    def close(self) -> None:
        driver.call("cuStreamDestroy", self.handle)
