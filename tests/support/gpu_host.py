"""A host program's GPU library on the fake driver: PyCUDA's interface, or one with DLPack."""

import sys
from types import SimpleNamespace

import numpy as np

from support.fake_driver import HOSTS_OWN, PRIMARY, memory


class Host:
    """Its work is deferred like the engine's, so a missing wait shows as a race or stale data."""

    def __init__(self, driver, *, own_context):
        self.driver, self._undo = driver, []
        if not own_context:
            driver._cuDevicePrimaryCtxRetain(0)
            self._undo.append(lambda: driver._cuDevicePrimaryCtxRelease(0))
        driver.contexts.append(HOSTS_OWN if own_context else PRIMARY)
        self._undo.append(driver.contexts.pop)
        self.stream = stream = driver._cuStreamCreate(0)
        self._undo.append(lambda: driver._cuStreamDestroy(stream))
        host = self

        class GpuArray:
            def __init__(self, shape, dtype):
                self.shape, self.dtype = shape, np.dtype(dtype)
                self.span = host._allocate(int(np.prod(shape)) * self.dtype.itemsize)
                self.facts = {"shape": shape, "typestr": self.dtype.str, "version": 3}
                self.facts["data"] = (self.span[0], False)

            @property
            def __cuda_array_interface__(self):
                return self.facts

            def pixels(self):
                return memory(*self.span).view(self.dtype).reshape(self.shape)

            def set_async(self, frame, stream=None):
                frame = frame.copy()
                driver.enqueue(
                    host.stream, lambda: np.copyto(self.pixels(), frame), [], [self.span]
                )

            def get_async(self, stream=None):
                copy = np.zeros(self.shape, self.dtype)
                driver.enqueue(host.stream, lambda: np.copyto(copy, self.pixels()), [self.span])
                return copy

        class DlPackArray(GpuArray):
            """Like torch's: its array interface names no stream, and DLPack does the ordering."""

            def new_empty(self, shape):
                return type(self)(shape, self.dtype)

            def __dlpack_device__(self):
                return 2, 0

            def __dlpack__(self, *, stream):
                event = driver._cuEventCreate(0)
                driver._cuEventRecord(event, host.stream)
                driver._cuStreamWaitEvent(stream, event, 0)
                driver._cuEventDestroy(event)
                return self.pixels().__dlpack__()  # a real capsule: device memory is the host's

        self.GpuArray, self.DlPackArray = GpuArray, DlPackArray

    def synchronise(self):
        with self.driver._lock:
            self.driver._cuStreamSynchronize(self.stream)

    def as_pycuda(self, monkeypatch):
        stream = SimpleNamespace(handle=self.stream, synchronize=self.synchronise)
        modules = {
            "autoinit": SimpleNamespace(),
            "driver": SimpleNamespace(Stream=lambda: stream),
            "gpuarray": SimpleNamespace(empty=self.GpuArray),
        }
        monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(**modules))
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, f"pycuda.{name}", module)

    def close(self):
        self.synchronise()
        for undo in reversed(self._undo):
            undo()

    def _allocate(self, size):
        address = self.driver._cuMemAlloc(size)
        self._undo.append(lambda: self.driver._cuMemFree(address))
        return address, size
