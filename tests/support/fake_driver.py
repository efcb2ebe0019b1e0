"""A strict stand-in for the CUDA driver. Device memory is host memory, so kernels can run on it.

Work is deferred until something waits for it, and only the work waited for is run, so a missing
wait gives stale data. It raises Violation on a wrong context, an access out of bounds, accesses
that nothing orders, a buffer changed or freed while in use, and (in `assert_clean`) a leak.

Its clock moves only when the host waits. A piece of work takes the milliseconds that it states,
over its device's speed.
"""

import ctypes
import inspect
import threading
from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import count
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as real


class Violation(AssertionError):
    pass


def require(condition, message):
    if not condition:
        raise Violation(message)


def memory(address, size):
    return np.frombuffer((ctypes.c_byte * size).from_address(address), np.uint8)


class Context(str):
    def __int__(self):
        return hash(self) or 1

    @property
    def ordinal(self):
        return self.count("+")


PRIMARY, HOSTS_OWN = Context("primary"), Context("the host's own")
# What the engine may do in a context that is not its own.
_ANYWHERE = ("cuEventCreate", "cuEventRecord", "cuStreamWaitEvent", "cuCtxPopCurrent")


@dataclass(eq=False)
class Block:
    kind: str
    data: np.ndarray
    context: "Context | None" = None
    accesses: list = field(default_factory=list)  # (stream, position, is a write)


@dataclass(eq=False)
class Stream:
    queue: deque = field(default_factory=deque)
    clock: Counter = field(default_factory=Counter)  # how far into each stream it is ordered after
    done: int = 0
    capture: list | None = None
    context: "Context | None" = None
    ends: float = 0  # by the clock


class FakeDriver:
    def __init__(self, capability=86, memory=8 << 30, multiprocessors=2):
        self.capability, self.memory, self.multiprocessors = capability, memory, multiprocessors
        self.version = 13000
        self.speeds = [1]  # one for each device
        self.now, self.worked = 0.0, Counter()  # the clock, and each device's share of it
        self.calls = Counter()
        self.fail = {}  # a function's name -> the number of the call that fails
        self.captures_to_spoil = 0
        self.copies = []  # (direction, bytes)
        self.most_streams_busy = 0
        self.launcher = None  # (cubin, programs, parameters) -> (run, reads, writes)
        self.cost = lambda cubin: 1  # in milliseconds
        self.blocks, self._objects = {}, {}
        self._handles = count(3)  # below are the default streams
        self._references, self._default_streams = Counter(), {}
        self._thread = threading.local()
        self._lock = threading.RLock()

    # What the engine sees.

    def __getattr__(self, name):
        genuine = getattr(real, name)
        if isinstance(genuine, type | int):
            return genuine
        implementation = getattr(type(self), f"_{name}")
        needs_context = not name.startswith(("cuInit", "cuDriver", "cuDevice", "cuCtxPush"))

        def call(*arguments):
            inspect.signature(genuine).bind(*arguments)
            with self._lock:
                self.calls[name] += 1
                if needs_context and not (name in _ANYWHERE and self.contexts):
                    self.require_context()
                if self.fail.get(name) == self.calls[name]:
                    return (real.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None)
                result = implementation(self, *arguments)
            if isinstance(result, real.CUresult):
                return (result,)
            return (
                real.CUresult.CUDA_SUCCESS,
                *(result if type(result) is tuple else [result] * (result is not None)),
            )

        return call

    # What tests see.

    @property
    def contexts(self):
        return self._thread.__dict__.setdefault("stack", [])

    def require_context(self):
        require(self.contexts and self._references[self.contexts[-1]], "wrong context")

    def assert_clean(self):
        left = [b.kind for b in self.blocks.values()] + [k for k, _ in self._objects.values()]
        require(not left, f"leaked {left}")
        require(not self._references.total(), "leaked the context")
        require(self._references.keys().isdisjoint(self.contexts), "left its context current")

    def enqueue(self, handle, run, reads=(), writes=(), milliseconds=0):
        """Queues `run`, which touches these (address, size) ranges."""
        with self._lock:
            stream = self._get("stream", handle)
            if stream.capture is not None:
                stream.capture.append((run, reads, writes, milliseconds))
                return
            device = stream.context.ordinal
            require(
                device == (self.contexts or [stream.context])[-1].count("+"),
                "another device's stream",
            )
            stream.ends = max(stream.ends, self.now) + milliseconds / self.speeds[device]
            self.worked[device] += milliseconds / self.speeds[device]
            stream.clock[stream] += 1
            stream.queue.append(run)
            for ranges, is_write in ((reads, False), (writes, True)):
                for address, size in ranges:
                    self._access(self.block_at(address, size), stream, is_write)
            streams = [value for kind, value in self._objects.values() if kind == "stream"]
            busy = sum(bool(other.queue) for other in streams)
            self.most_streams_busy = max(self.most_streams_busy, busy)

    def block_at(self, address, size=1, kind=None):
        for start, block in self.blocks.items():
            if start <= address and address + size <= start + len(block.data):
                require(kind in (None, block.kind), f"expected {kind} memory")
                return block
        raise Violation("an access outside any allocation")

    def default_stream(self, context):
        return self._default_streams.setdefault(context, Stream(context=context))

    def is_capturing(self, stream):
        return self._get("stream", stream).capture is not None

    def require_idle(self, block):
        require(all(s.done >= at for s, at, _ in block.accesses), "a buffer is still in use")

    # Bookkeeping.

    def _new(self, kind, value):
        handle = next(self._handles)
        self._objects[handle] = (kind, value)
        return handle

    def _get(self, kind, handle):
        if (kind, handle) == ("stream", 1):
            return self.default_stream(self.contexts[-1])
        require(self._objects.get(handle, [None])[0] == kind, f"not a live {kind}")
        return self._objects[handle][1]

    def _destroy(self, kind, handle):
        self._get(kind, handle)
        del self._objects[handle]

    def _access(self, block, stream, is_write):
        require(
            block.kind != "device" or block.context.ordinal == stream.context.ordinal,
            "another device's memory",
        )
        block.accesses = [access for access in block.accesses if access[0].done < access[1]]
        # Tiles of one result are written side by side, so only device blocks are exclusive.
        for other, position, wrote in block.accesses if block.kind == "device" else ():
            require(stream.clock[other] >= position or not (wrote or is_write), "a race")
        block.accesses.append((stream, stream.clock[stream], is_write))

    def _run_until(self, stream, position):
        while stream.done < position:
            stream.done += 1
            stream.queue.popleft()()

    def _allocate(self, kind, size):
        require(size > 0, "an empty allocation")
        raw = np.full(size + 256, 0xFF, np.uint8)  # NaN in every float type
        data = raw[-raw.ctypes.data % 256 :][:size]
        self.blocks[data.ctypes.data] = Block(kind, data, self.contexts[-1])
        return data.ctypes.data

    def _free(self, kind, address):
        self.require_idle(self.block_at(address, kind=kind))
        self.blocks.pop(address).data[:] = 0xEE

    # The driver's functions.

    def _cuInit(self, flags):
        pass

    def _cuDriverGetVersion(self):
        return self.version

    def _cuDeviceGetCount(self):
        return len(self.speeds)

    def _cuDeviceGet(self, ordinal):
        return ordinal

    def _cuDeviceGetName(self, length, device):
        return b"Fake GPU\0 "

    def _cuDeviceTotalMem(self, device):
        return self.memory

    def _cuDeviceGetAttribute(self, attribute, device):
        return {
            "COMPUTE_CAPABILITY_MAJOR": self.capability // 10,
            "COMPUTE_CAPABILITY_MINOR": self.capability % 10,
            "MULTIPROCESSOR_COUNT": self.multiprocessors,
        }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def _cuDevicePrimaryCtxRetain(self, device):
        context = Context(PRIMARY + "+" * device)
        self._references[context] += 1
        return context

    def _cuDevicePrimaryCtxRelease(self, device):
        context = PRIMARY + "+" * device
        self._references[context] -= 1
        require(self._references[context] >= 0, "released a context twice")
        owned = [block for block in self.blocks.values() if block.context == context]
        require(self._references[context] or not owned, "destroyed a context that owns memory")

    def _cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def _cuCtxPopCurrent(self):
        return self.contexts.pop()

    def _cuMemGetInfo(self):
        used = sum(len(block.data) for block in self.blocks.values() if block.kind == "device")
        return self.memory - used, self.memory

    def _cuDeviceGetPCIBusId(self, length, device):
        return b"0000:%02x:00.0\0 " % device

    def _cuMemAlloc(self, size):
        return self._allocate("device", size)

    def _cuMemFree(self, address):
        self._free("device", address)

    def _cuMemHostAlloc(self, size, flags):
        return self._allocate("pinned", size)

    def _cuMemFreeHost(self, address):
        self._free("pinned", address)

    def _cuMemcpyHtoD(self, address, data, size):
        self.require_idle(self.block_at(address, size, "device"))
        memory(address, size)[:] = np.frombuffer(data, np.uint8)

    def _cuMemcpyHtoDAsync(self, address, source, size, stream):
        self.block_at(source, size, "pinned")
        queued = memory(source, size).copy()
        self.copies.append(("up", size))

        def run():
            require(np.array_equal(queued, memory(source, size)), "a buffer was reused too early")
            memory(address, size)[:] = queued

        self.enqueue(stream, run, [(source, size)], [(address, size)])

    def _cuMemcpy2DAsync(self, copy, stream):
        rows, width = copy.Height, copy.WidthInBytes
        require(min(copy.srcPitch, copy.dstPitch) >= width, "a pitch is below the width")
        source = (int(copy.srcDevice), (rows - 1) * copy.srcPitch + width)
        to_host = copy.dstMemoryType == real.CUmemorytype.CU_MEMORYTYPE_HOST
        target = (
            int(copy.dstHost if to_host else copy.dstDevice),
            (rows - 1) * copy.dstPitch + width,
        )
        views = [
            np.lib.stride_tricks.as_strided(memory(*span), (rows, width), (pitch, 1))
            for span, pitch in ((target, copy.dstPitch), (source, copy.srcPitch))
        ]
        pinned = any(0 <= target[0] - at < len(block.data) for at, block in self.blocks.items())
        self.copies.append(("down" if to_host else "across", rows * width))
        if not to_host:
            self.block_at(*target, "device")
        self.enqueue(stream, lambda: np.copyto(*views), [source], [target] if pinned else [])
        if not pinned:
            self._cuStreamSynchronize(stream)

    def _cuPointerGetAttribute(self, attribute, address):
        context = self.block_at(address, kind="device").context
        return {"CONTEXT": context, "DEVICE_ORDINAL": context.ordinal}[
            attribute.name.split("ATTRIBUTE_")[1]
        ]

    def _cuMemsetD8Async(self, address, value, size, stream):
        self.enqueue(stream, lambda: memory(address, size).fill(value), [], [(address, size)])

    def _cuStreamCreate(self, flags):
        return self._new("stream", Stream(context=self.contexts[-1]))

    def _cuStreamDestroy(self, handle):
        require(not self._get("stream", handle).queue, "destroyed a busy stream")
        self._destroy("stream", handle)

    def _cuStreamSynchronize(self, handle):
        if handle:
            stream = self._get("stream", handle)
            require(stream.capture is None, "waited on a capturing stream")
            self._run_until(stream, stream.clock[stream])
            self.now = max(self.now, stream.ends)

    def _cuStreamQuery(self, handle):
        if self._get("stream", handle).ends > self.now:
            return real.CUresult.CUDA_ERROR_NOT_READY
        return self._cuStreamSynchronize(handle)

    def _cuEventCreate(self, flags):
        return self._new(
            "event", SimpleNamespace(stream=None, clock=Counter(), context=self.contexts[-1])
        )

    def _cuEventDestroy(self, handle):
        self._destroy("event", handle)

    def _cuEventRecord(self, handle, stream):
        event = self._get("event", handle)
        event.stream = self._get("stream", stream)
        require(event.context == event.stream.context, "an event of another context")
        event.clock, event.time = event.stream.clock.copy(), max(event.stream.ends, self.now)

    def _cuEventElapsedTime(self, *handles):
        start, end = (self._get("event", handle) for handle in handles)
        require(end.stream.done >= end.clock[end.stream], "the event has not happened")
        return end.time - start.time

    def _cuStreamWaitEvent(self, handle, event_handle, flags):
        event = self._get("event", event_handle)
        other, clock = event.stream, event.clock
        if other is not None:
            self.enqueue(handle, lambda: self._run_until(other, clock[other]))
            stream = self._get("stream", handle)
            stream.clock |= clock
            stream.ends = max(stream.ends, event.time)

    def _cuStreamBeginCapture(self, handle, mode):
        self._get("stream", handle).capture = []

    def _cuStreamEndCapture(self, handle):
        stream = self._get("stream", handle)
        captured, stream.capture = stream.capture, None
        if self.captures_to_spoil:
            self.captures_to_spoil -= 1
            return real.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        return self._new("captured graph", captured)

    def _cuGraphInstantiate(self, graph, flags):
        return self._new("graph", self._get("captured graph", graph))

    def _cuGraphDestroy(self, handle):
        self._destroy("captured graph", handle)

    def _cuGraphExecDestroy(self, handle):
        self._destroy("graph", handle)

    def _cuGraphLaunch(self, graph, stream):
        for work in self._get("graph", graph):
            self.enqueue(stream, *work)

    def _cuModuleLoadData(self, cubin):
        return self._new("module", cubin)

    def _cuModuleUnload(self, handle):
        self._destroy("module", handle)

    def _cuModuleGetFunction(self, module, name):
        return module

    def _cuFuncSetAttribute(self, function, attribute, value):
        self._get("module", function)

    def _cuLaunchKernelEx(self, config, function, parameters, extra):
        programs, stream = config.gridDimX, int(config.hStream)
        require(programs > 0 and (config.gridDimY, config.gridDimZ) == (1, 1), "a bad grid")
        require(self.capability >= 90 or not config.numAttrs, "an early start before Hopper")
        cubin = self._get("module", function)
        self.enqueue(stream, *self.launcher(cubin, programs, parameters), self.cost(cubin))

    def _cuTensorMapEncodeTiled(
        self, dtype, rank, address, shape, strides, box, _, __, swizzle, *rest
    ):
        shape, strides, box = ([int(n) for n in values][::-1] for values in (shape, strides, box))
        require(address % 16 == 0 and all(n % 16 == 0 for n in strides), "a misaligned tensor map")
        size = int(dtype.name.rpartition("UINT")[2]) // 8
        require(max(box) <= 256 and swizzle.name.endswith(f"_{size * box[-1]}B"), "a bad box")
        extent = size * shape[-1] + sum((n - 1) * s for n, s in zip(shape, strides, strict=False))
        self.block_at(address, extent, "device")
        encoded = np.zeros(16, np.int64)
        encoded[: 1 + 3 * rank] = [address, *shape, *strides, size, *box]
        return SimpleNamespace(getPtr=lambda: encoded.ctypes.data)
