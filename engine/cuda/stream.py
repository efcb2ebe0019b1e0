"""Streams, and the events and graphs that go on them."""

from collections.abc import Callable
from typing import Any

from rs_engine.cuda import driver
from rs_engine.pixels import Pixels


class Event:
    def __init__(self) -> None:
        self.handle = driver.call("cuEventCreate", 0)

    def synchronise(self) -> None:
        driver.call("cuEventSynchronize", self.handle)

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
        """`source` is contiguous, and must stay unchanged until the stream has passed the copy."""
        driver.call("cuMemcpyHtoDAsync", address, source.ctypes.data, source.nbytes, self.handle)

    def download(self, target: Pixels, address: int, pitch: int) -> None:
        """Fills each contiguous row of `target` from device rows that lie `pitch` bytes apart."""
        cu = driver.bindings()
        copy = cu.CUDA_MEMCPY2D()
        copy.srcMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
        copy.srcDevice, copy.srcPitch = address, pitch
        copy.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_HOST
        copy.dstHost, copy.dstPitch = target.ctypes.data, target.strides[0]
        copy.WidthInBytes, copy.Height = target[0].nbytes, len(target)
        driver.call("cuMemcpy2DAsync", copy, self.handle)

    def zero(self, address: int, size: int) -> None:
        driver.call("cuMemsetD8Async", address, 0, size, self.handle)

    def record(self, event: Event) -> None:
        driver.call("cuEventRecord", event.handle, self.handle)

    def wait_for(self, event: Event) -> None:
        driver.call("cuStreamWaitEvent", self.handle, event.handle, 0)

    def capture(self, enqueue: Callable[[], None]) -> Graph:
        """Records what `enqueue` puts on this stream, without running it."""
        # Relaxed, because the garbage collector may free a pinned result in mid-capture.
        mode = driver.bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        driver.call("cuStreamBeginCapture", self.handle, mode)
        try:
            enqueue()
        except BaseException:
            driver.call("cuGraphDestroy", driver.call("cuStreamEndCapture", self.handle))
            raise
        captured = driver.call("cuStreamEndCapture", self.handle)
        try:
            return Graph(captured)
        finally:
            driver.call("cuGraphDestroy", captured)

    def launch(self, graph: Graph) -> None:
        driver.call("cuGraphLaunch", graph.handle, self.handle)

    def synchronise(self) -> None:
        driver.call("cuStreamSynchronize", self.handle)

    def close(self) -> None:
        driver.call("cuStreamDestroy", self.handle)
