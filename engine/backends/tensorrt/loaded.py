"""A built plan on the device, and its execution contexts."""

import hashlib
from typing import Any

from rs_engine.backends.contract import Work
from rs_engine.backends.tensorrt import library
from rs_engine.backends.tensorrt.builder import Recipe
from rs_engine.cuda.stream import Stream
from rs_engine.errors import BackendError
from rs_engine.graph.names import IMAGE
from rs_engine.system import cache

_CONTEXTS_A_SLOT = 2  # each has device memory of its own, beside the scratch that all share


class LoadedPlan:
    """A plan on the device and, under RTX, the kernels that are compiled for it as it runs."""

    def __init__(self, recipe: Recipe) -> None:
        found = library.load()
        try:
            self._deserialise(recipe.plan())
        except _Rejected:
            self._deserialise(recipe.plan(rebuild=True))
        self.scratch_bytes = int(self.engine.device_memory_size_v2)
        self._kernels, self._kernels_key = None, ["kernels", self.digest, str(recipe.target)]
        own_memory = found.api.ExecutionContextAllocationStrategy.USER_MANAGED
        self._for_many = self._for_one = own_memory
        if not found.rtx:
            return
        with library.logged_errors("TensorRT cannot prepare the plan"):
            self._for_many, self._for_one = (self.engine.create_runtime_config() for _ in range(2))
            self._kernels = self._for_many.create_runtime_cache()
            if stored := cache.read(self._kernels_key):
                self._kernels.deserialize(stored)  # a stale one is rejected, and stays empty
            # Not lazily: a captured graph would keep the slow stand-in kernels for good.
            ways = found.api.DynamicShapesKernelSpecializationStrategy
            for config, way in ((self._for_many, ways.EAGER), (self._for_one, ways.NONE)):
                config.set_execution_context_allocation_strategy(own_memory)
                config.dynamic_shapes_kernel_specialization_strategy = way
                config.set_runtime_cache(self._kernels)

    def bind(
        self,
        stream: Stream,
        shape: tuple[int, ...],
        addresses: dict[str, int],
        scratch: int,
        once: bool,
    ) -> Work:
        """Binds one shape in an execution context of its own, since a graph holds its state."""
        handle, settings = int(stream.handle), self._for_one if once else self._for_many
        with library.logged_errors(f"TensorRT cannot run {shape}"):
            context = _required(self.engine.create_execution_context(settings))
            _required(context.set_input_shape(IMAGE, shape))
            context.set_device_memory(scratch, self.scratch_bytes)
            for name, address in addresses.items():
                _required(context.set_tensor_address(name, address))

        def enqueue(_plan: LoadedPlan = self) -> None:  # a context must not outlive its plan
            with library.logged_errors("TensorRT failed"):
                _required(context.execute_async_v3(handle))

        if once:
            return Work(enqueue, capturable=False)
        # The first run does set-up that cannot be captured.
        enqueue()
        stream.synchronise()
        if self._kernels is not None:
            cache.write(self._kernels_key, bytes(self._kernels.serialize()))
        capturable = not library.load().rtx or context.is_stream_capturable(handle)
        return Work(enqueue, capturable, _CONTEXTS_A_SLOT)

    def _deserialise(self, plan: bytes) -> None:
        found = library.load()
        self.digest = hashlib.sha256(plan).hexdigest()
        try:
            with library.logged_errors(f"{found.name} cannot load the plan"):
                self._runtime = found.api.Runtime(found.polygraphy.get_trt_logger())
                self.engine = _required(self._runtime.deserialize_cuda_engine(plan))
        except BackendError as error:
            raise _Rejected(str(error)) from error


class _Rejected(BackendError):
    """A whole plan that the library will not load, such as one from before a driver upgrade."""


def _required(result: Any) -> Any:
    """TensorRT reports failure by returning None or False."""
    if result is None or result is False:
        raise BackendError("it gave no reason")
    return result
