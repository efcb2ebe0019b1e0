"""Times a launch's alternatives on this GPU, once, and remembers the fastest."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from math import inf
from typing import TypeAlias

from rs_engine.backends.contract import Buffers
from rs_engine.backends.fused.compiler import source_fingerprint
from rs_engine.backends.fused.graph.network import Conv, Network
from rs_engine.backends.fused.graph.scratch import ScratchLayout
from rs_engine.backends.fused.launch.contract import Addresses, Launch
from rs_engine.cuda.context import Device
from rs_engine.cuda.driver import DriverError
from rs_engine.cuda.memory import DeviceMemory
from rs_engine.cuda.stream import Stream
from rs_engine.errors import BackendError
from rs_engine.pixels import Shape
from rs_engine.system.cache import cached

Enqueue: TypeAlias = Callable[[Launch, Stream, Shape, Addresses], None]

TRIAL = Shape(1, 256, 256)
_REPEATS = 8
# How the driver refuses more shared memory, or more registers, than it has.
_TOO_DEMANDING = {
    ("cuFuncSetAttribute", "CUDA_ERROR_INVALID_VALUE"),
    ("cuLaunchKernelEx", "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"),
}


def room(network: Network, layout: ScratchLayout) -> int:
    """The most bytes that any argument spans in a trial: planes, weights or the picture."""
    last = next(step for step in reversed(network.steps) if isinstance(step, Conv))
    picture = 4 * last.outputs[0].channels * TRIAL.scaled(last.outputs[0].scale).pixels
    weights = max(step.weight.nbytes for step in network.steps if isinstance(step, Conv))
    return max(layout.bytes_for(TRIAL), picture, weights)


def fastest(launches: Sequence[Launch], device: Device, enqueue: Enqueue, size: int) -> Launch:
    """The fastest of one step's launches. Those that need more than this GPU has are left out."""

    def timed() -> bytes:
        # Only the order matters, so one block of zeros stands for every argument.
        with closing(DeviceMemory()) as block, closing(Stream()) as stream:
            block.reserve(size)
            stream.zero(block.address, size)
            anywhere = block.address
            at = Addresses(defaultdict(lambda: anywhere), anywhere, Buffers(*[anywhere] * 4))
            try:
                seconds = [_time(stream, partial(enqueue, x, stream, TRIAL, at)) for x in launches]
            finally:
                stream.synchronise()
        if min(seconds) == inf:
            raise BackendError(f"no setting of {launches[0].variant.module} fits this GPU")
        return bytes([seconds.index(min(seconds))])

    if len(launches) == 1:
        return launches[0]
    gpu = f"{device.name}, {device.multiprocessors} multiprocessors"  # every Orin has one name
    key = ["tuned", source_fingerprint(), gpu, launches[0].variant.key]
    return launches[cached(key, timed)[0]]


def _time(stream: Stream, enqueue: Callable[[], None]) -> float:
    try:
        enqueue()  # loads it
    except DriverError as error:
        if (error.call, error.status) not in _TOO_DEMANDING:
            raise
        return inf
    while not (graph := stream.capture(enqueue)):
        pass  # another thread spoilt it
    with closing(graph):
        return min(stream.time(partial(stream.launch, graph), _REPEATS))
