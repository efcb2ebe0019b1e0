"""The tensorrt backend."""

import hashlib
import json
from dataclasses import replace
from typing import Any

from rs_engine import cache
from rs_engine.backends.contract import BYTES, Buffers, Work
from rs_engine.backends.tensorrt import library
from rs_engine.backends.tensorrt.builder import Recipe, Target
from rs_engine.cuda.context import Device
from rs_engine.cuda.stream import Stream
from rs_engine.errors import BackendError
from rs_engine.graph.edges import IMAGE, RESULT, STATUS
from rs_engine.model import Model
from rs_engine.options import Precision
from rs_engine.pixels import DType, Shape


class TensorRtPlan:
    def __init__(self, model: Model, precision: Precision, device: Device, largest: Shape) -> None:
        self.precision = precision
        self.recipe = Recipe(
            model, precision, BYTES, largest, Target(device.capability, device.name)
        )
        self._loaded: dict[DType, _Loaded] = {BYTES: _Loaded(self.recipe)}
        self.identity = self._loaded[BYTES].digest

    def scratch_bytes(self, shape: Shape, dtype: DType) -> int:
        return int(self._for(dtype).engine.device_memory_size_v2)

    def bind(self, stream: Stream, shape: Shape, dtype: DType, buffers: Buffers) -> Work:
        """A context of its own: a captured graph holds its context's state."""
        loaded, handle = self._for(dtype), int(stream.handle)
        addresses = {IMAGE: buffers.image, RESULT: buffers.result, STATUS: buffers.status}
        with library.logged_errors(f"TensorRT cannot run {shape}"):
            context = _required(loaded.new_context())
            _required(context.set_input_shape(IMAGE, (*shape, self.recipe.model.info.bands)))
            context.set_device_memory(buffers.scratch, self.scratch_bytes(shape, dtype))
            for name, address in addresses.items():
                _required(context.set_tensor_address(name, address))

        def enqueue() -> None:
            with library.logged_errors("TensorRT failed"):
                _required(context.execute_async_v3(handle))

        # The first run does set-up that cannot be captured.
        enqueue()
        stream.synchronise()
        loaded.save_kernels()
        return Work(enqueue, not library.load().rtx or context.is_stream_capturable(handle))

    def int8_layers(self) -> int | None:
        with library.logged_errors("TensorRT cannot describe the plan"):
            inspector = self._loaded[BYTES].engine.create_engine_inspector()
            text = inspector.get_engine_information(library.load().api.LayerInformationFormat.JSON)
        layers = [layer for layer in json.loads(text)["Layers"] if _is_convolution(layer)]
        return (
            sum("int8" in str(layer["Inputs"][0]).lower() for layer in layers) if layers else None
        )

    def close(self) -> None:
        self._loaded.clear()

    def _for(self, dtype: DType) -> "_Loaded":
        if dtype not in self._loaded:
            self._loaded[dtype] = _Loaded(replace(self.recipe, dtype=dtype))
        return self._loaded[dtype]


class _Loaded:
    """A plan on the device and, under RTX, the kernels that are compiled for it as it runs."""

    def __init__(self, recipe: Recipe) -> None:
        found = library.load()
        try:
            self._deserialise(recipe.plan())
        except _Rejected:
            self._deserialise(recipe.plan(rebuild=True))
        self._context_settings = found.api.ExecutionContextAllocationStrategy.USER_MANAGED
        self._kernels, self._kernels_key = None, ["kernels", self.digest, str(recipe.target)]
        if found.rtx:
            with library.logged_errors("TensorRT cannot prepare the plan"):
                config = self.engine.create_runtime_config()
                config.set_execution_context_allocation_strategy(self._context_settings)
                # Lazily, a captured graph would keep the slow stand-in kernels for good.
                eager = found.api.DynamicShapesKernelSpecializationStrategy.EAGER
                config.dynamic_shapes_kernel_specialization_strategy = eager
                self._kernels = config.create_runtime_cache()
                if stored := cache.read(self._kernels_key):
                    self._kernels.deserialize(stored)  # a stale one is rejected, and stays empty
                config.set_runtime_cache(self._kernels)
            self._context_settings = config

    def new_context(self) -> Any:
        return self.engine.create_execution_context(self._context_settings)

    def save_kernels(self) -> None:
        if self._kernels is not None:
            cache.write(self._kernels_key, bytes(self._kernels.serialize()))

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


def _is_convolution(layer: dict[str, Any]) -> bool:
    # Its graph compiler calls a convolution a correlation.
    kind = str(layer.get("LayerType")).lower()
    return ("conv" in kind or "correlation" in kind) and bool(layer.get("Inputs"))
