"""The fused backend: a model's kernels and weights on one device, for any shape."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

from rs_engine.backends.contract import BYTES, FLOATS, Buffers, Work
from rs_engine.backends.fused import compiler, passes
from rs_engine.backends.fused.edge_launch import ReadLaunch, WriteLaunch
from rs_engine.backends.fused.launch import Launch
from rs_engine.backends.fused.launches import launches_for
from rs_engine.backends.fused.lowering import lower
from rs_engine.backends.fused.scratch import ScratchLayout
from rs_engine.cuda.context import Device
from rs_engine.cuda.kernel import Argument, Kernel
from rs_engine.cuda.memory import DeviceMemory
from rs_engine.cuda.stream import Stream
from rs_engine.errors import BackendError
from rs_engine.model import Model
from rs_engine.options import Precision
from rs_engine.pixels import DType, Shape

_OLDEST_CAPABILITY = 80
_UNUSED_SCRATCH_POINTERS = [ctypes.c_uint64(0)] * 2  # Triton appends these to every kernel


class FusedPlan:
    def __init__(self, model: Model, precision: Precision, device: Device) -> None:
        if precision not in ("fp16", "int8"):
            raise BackendError(f"it runs in fp16 or int8, not {precision}")
        if device.capability < _OLDEST_CAPABILITY:
            raise BackendError(
                f"it needs sm_{_OLDEST_CAPABILITY}, and this is sm_{device.capability}"
            )
        self.precision: Precision = precision
        self.identity = compiler.toolchain()
        self._network = network = passes.optimise(lower(model))
        self._layout = ScratchLayout.of(network)
        self._steps = launches_for(network.steps, device)
        self._reads = {dtype: ReadLaunch(network, dtype) for dtype in (BYTES, FLOATS)}
        self._writes = {dtype: WriteLaunch(network, dtype) for dtype in (BYTES, FLOATS)}

        launches: list[Launch | ReadLaunch | WriteLaunch] = [*self._steps]
        launches += [*self._reads.values(), *self._writes.values()]
        variants = {launch.variant.key: launch.variant for launch in launches}
        with ThreadPoolExecutor() as pool:
            jobs = {
                key: pool.submit(compiler.compile_variant, variant, device.capability)
                for key, variant in variants.items()
            }
        binaries = {key: job.result() for key, job in jobs.items()}
        blobs = [launch.constants() for launch in self._steps]
        self._constant_offsets = list(accumulate(map(len, blobs), initial=0))
        self._constants = DeviceMemory()
        self._kernels: dict[str, Kernel] = {}
        try:
            self._constants.fill(b"".join(blobs))
            for key, binary in binaries.items():
                self._kernels[key] = Kernel(binary)
        except BaseException:
            self.close()
            raise

    def scratch_bytes(self, shape: Shape, dtype: DType) -> int:
        return self._layout.bytes_for(shape)

    def bind(self, stream: Stream, shape: Shape, dtype: DType, buffers: Buffers) -> Work:
        network, planes = self._network, self._layout.addresses(shape, buffers.scratch)

        def launch(key: str, programs: int, arguments: list[Argument]) -> None:
            self._kernels[key].launch(stream, programs, [*arguments, *_UNUSED_SCRATCH_POINTERS])

        def enqueue() -> None:
            read, write = self._reads[dtype], self._writes[dtype]
            launch(read.variant.key, *read.bind(shape, buffers.image, planes[network.image]))
            for step, offset in zip(self._steps, self._constant_offsets, strict=False):
                constants = self._constants.address + offset
                launch(step.variant.key, *step.bind(shape, planes, constants))
            last = (shape.scaled(network.result.scale), planes[network.result])
            launch(write.variant.key, *write.bind(*last, buffers.result, buffers.status))

        return Work(enqueue, capturable=True)

    def int8_layers(self) -> int:
        return self._network.int8_layers

    def close(self) -> None:
        for kernel in self._kernels.values():
            kernel.close()
        self._constants.close()
