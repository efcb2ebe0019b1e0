"""The tensorrt backend."""

from dataclasses import replace
from functools import partial

from rs_engine.backends.contract import BYTES, Buffers, Candidate, PlanRequest, Work
from rs_engine.backends.tensorrt import library
from rs_engine.backends.tensorrt.builder import Recipe, Target
from rs_engine.backends.tensorrt.layers import Int8Layers
from rs_engine.backends.tensorrt.loaded import LoadedPlan
from rs_engine.config import Precision
from rs_engine.cuda.context import Device
from rs_engine.cuda.stream import Stream
from rs_engine.graph.names import IMAGE, RESULT, STATUS
from rs_engine.models.model import Model
from rs_engine.pixels import DType, Shape


def candidates(request: PlanRequest) -> list[Candidate]:
    model, precision, largest, _ = request
    return [Candidate(partial(TensorRtPlan, model, precision, request.gpu, largest))]


class TensorRtPlan:
    def __init__(self, model: Model, precision: Precision, device: Device, largest: Shape) -> None:
        self.precision = precision
        self.recipe = Recipe(model, precision, BYTES, largest, Target.of(device))
        self._loaded: dict[DType, LoadedPlan] = {BYTES: LoadedPlan(self.recipe)}
        self.identity = self._loaded[BYTES].digest

    def scratch_bytes(self, shape: Shape, dtype: DType) -> int:
        return self._for(dtype).scratch_bytes

    def bind(
        self, stream: Stream, shape: Shape, dtype: DType, buffers: Buffers, once: bool
    ) -> Work:
        addresses = {IMAGE: buffers.image, RESULT: buffers.result, STATUS: buffers.status}
        sizes = (*shape, self.recipe.model.info.bands)
        return self._for(dtype).bind(stream, sizes, addresses, buffers.scratch, once)

    def int8_layers(self) -> int | None:
        layers = self.inspect()
        return layers.reading if layers else None

    def inspect(self) -> Int8Layers | None:
        with library.logged_errors("TensorRT cannot describe the plan"):
            inspector = self._loaded[BYTES].engine.create_engine_inspector()
            text = inspector.get_engine_information(library.load().api.LayerInformationFormat.JSON)
        return Int8Layers.in_inspection(text)

    def close(self) -> None:
        self._loaded.clear()

    def _for(self, dtype: DType) -> LoadedPlan:
        if dtype not in self._loaded:
            self._loaded[dtype] = LoadedPlan(replace(self.recipe, dtype=dtype))
        return self._loaded[dtype]
