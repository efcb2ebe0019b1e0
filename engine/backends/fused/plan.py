"""The fused backend: a model's kernels and weights on one device, for any shape."""

from functools import partial
from itertools import accumulate

from rs_engine.backends.contract import BYTES, FLOATS, Buffers, Candidate, PlanRequest, Work
from rs_engine.backends.fused import compiler, tuning
from rs_engine.backends.fused.graph import passes
from rs_engine.backends.fused.graph.lowering import lower
from rs_engine.backends.fused.graph.network import Network
from rs_engine.backends.fused.graph.scratch import ScratchLayout
from rs_engine.backends.fused.launch.choice import Kernels, kernels_for, launches_for
from rs_engine.backends.fused.launch.contract import Addresses, Launch
from rs_engine.config import Precision
from rs_engine.cuda.context import Device
from rs_engine.cuda.kernel import Binary, Kernel
from rs_engine.cuda.memory import DeviceMemory
from rs_engine.cuda.stream import Stream
from rs_engine.errors import BackendError
from rs_engine.models.model import Model, digest
from rs_engine.pixels import DType, Shape

_OLDEST_CAPABILITY = 80


def candidates(request: PlanRequest) -> list[Candidate]:
    plan = partial(FusedPlan, _network(request.model, request.gpu.capability), request.precision)
    return [
        Candidate(partial(plan, request.gpu, kernels), kernels.name, kernels.fp16_sums)
        for kernels in kernels_for(request.gpu.capability)
    ]


def compile_ahead(model: Model, capability: int, *, fallbacks: bool = True) -> int:
    """Compiles into the cache, with no GPU, the kernels that the model needs. It gives how many.

    Without `fallbacks`, they are only the first choice for 8-bit pixels.
    """
    network, device = _network(model, capability), Device(0, "", capability, 1, 0)
    forms = [(k, dtype) for k in kernels_for(capability) for dtype in (BYTES, FLOATS)]
    variants = (
        launch.variant
        for kernels, dtype in (forms if fallbacks else forms[:1])
        for alternatives in launches_for(network, dtype, device, kernels)
        for launch in alternatives
    )
    return len(compiler.compile_all(variants, capability, keep=fallbacks))


def _network(model: Model, capability: int) -> Network:
    if capability < _OLDEST_CAPABILITY:
        raise BackendError(f"it needs sm_{_OLDEST_CAPABILITY}, and this is sm_{capability}")
    return passes.optimise(lower(model))


class FusedPlan:
    def __init__(
        self, network: Network, precision: Precision, device: Device, kernels: Kernels
    ) -> None:
        self.precision: Precision = precision
        self._device, self._network, self.kernels = device, network, kernels
        self._layout = ScratchLayout.of(network)
        self._launches: dict[DType, list[Launch]] = {}
        self._binaries: dict[str, Binary] = {}
        self._constants, self._kernels = DeviceMemory(), dict[str, Kernel]()
        try:
            blobs = [launch.constants() for launch in self._loaded(BYTES)]
            self._constant_offsets = list(accumulate(map(len, blobs), initial=0))
            self._constants.fill(b"".join(blobs))
        except BaseException:
            self.close()
            raise
        cubins = b"".join(self._binaries[key].cubin for key in sorted(self._binaries))
        self.identity = f"{compiler.source_fingerprint()} {digest(cubins)} {device.driver}"

    def scratch_bytes(self, shape: Shape, dtype: DType) -> int:
        return self._layout.bytes_for(shape)

    def bind(
        self, stream: Stream, shape: Shape, dtype: DType, buffers: Buffers, once: bool
    ) -> Work:
        planes, launches = self._layout.addresses(shape, buffers.scratch), self._loaded(dtype)

        def enqueue() -> None:
            for launch, offset in zip(launches, self._constant_offsets, strict=False):
                at = Addresses(planes, self._constants.address + offset, buffers)
                self._enqueue(launch, stream, shape, at)

        return Work(enqueue, capturable=True)

    def int8_layers(self) -> int:
        return self._network.int8_layers

    def close(self) -> None:
        for kernel in self._kernels.values():
            kernel.close()
        self._constants.close()

    def _loaded(self, dtype: DType) -> list[Launch]:
        if dtype not in self._launches:
            choices = launches_for(self._network, dtype, self._device, self.kernels)
            variants = (launch.variant for each in choices for launch in each)
            self._binaries |= compiler.compile_all(variants, self._device.capability)
            room = tuning.room(self._network, self._layout)
            launches = [tuning.fastest(each, self._device, self._enqueue, room) for each in choices]
            for launch in launches:
                self._kernel(launch)
            self._launches[dtype] = launches
        return self._launches[dtype]

    def _kernel(self, launch: Launch) -> Kernel:
        key = launch.variant.key
        if key not in self._kernels:
            self._kernels[key] = Kernel(self._binaries[key])
        return self._kernels[key]

    def _enqueue(self, launch: Launch, stream: Stream, shape: Shape, at: Addresses) -> None:
        self._kernel(launch).launch(stream, *launch.bind(shape, at), launch.uses_pdl)
