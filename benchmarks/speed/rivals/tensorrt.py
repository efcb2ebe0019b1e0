"""Plain TensorRT at its best: a plan for the one shape, replayed from a CUDA graph."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import numpy as np
import onnx_ir as ir

from rs_bench.speed.rivals.graphs import as_input, as_result, plain_graph
from rs_bench.speed.timing import Ready
from rs_engine.backends.tensorrt.builder import Recipe, Target
from rs_engine.backends.tensorrt.loaded import LoadedPlan
from rs_engine.cuda.context import Context, Device
from rs_engine.cuda.memory import DeviceMemory
from rs_engine.cuda.stream import Stream
from rs_engine.errors import BackendError
from rs_engine.graph.names import IMAGE, RESULT
from rs_engine.graph.precision import HALF
from rs_engine.models.model import Model
from rs_engine.pixels import Pixels, Shape


class _PlainRecipe(Recipe):
    def graph(self, floats: ir.DataType) -> bytes:
        return plain_graph(self.model, HALF)

    def profile(self) -> tuple[tuple[int, ...], ...]:
        return ((1, self.model.info.bands, *self.largest[1:]),) * 3


@contextmanager
def plain_tensorrt(model: Model, gpu: Device | None, frame: Pixels) -> Iterator[Ready]:
    """TensorRT by itself, in INT8 if the model is, and otherwise in FP16."""
    if gpu is None:
        raise BackendError("it needs a GPU")
    image, shape = as_input(frame, HALF), Shape(1, *frame.shape[:2])
    output = np.empty((1, model.info.output_bands, *shape.scaled(model.info.scale)[1:]), np.float16)
    recipe = _PlainRecipe(model, "fp16", image.dtype, shape, Target.of(gpu))
    with closing(Context(gpu)) as context, context, ExitStack() as stack:
        plan = LoadedPlan(recipe)
        source, target, scratch = (stack.enter_context(closing(DeviceMemory())) for _ in range(3))
        stream = stack.enter_context(closing(Stream()))
        source.fill(image.tobytes())
        target.reserve(output.nbytes)
        scratch.reserve(plan.scratch_bytes)
        addresses = {IMAGE: source.address, RESULT: target.address}
        run, capturable, _ = plan.bind(stream, image.shape, addresses, scratch.address, once=False)
        rows = output.reshape(-1, output.shape[-1])
        stream.download(rows, target.address, rows.strides[0])
        stream.synchronise()
        graph = stream.capture(run) if capturable else None
        # Only this list holds the plan, so that it is freed while its CUDA context is current.
        held = [partial(stream.launch, stack.enter_context(closing(graph))) if graph else run, run]
        stack.callback(held.clear)
        del plan, run
        timer = partial(stream.time, lambda: held[0]())
        yield Ready(as_result(output), timer, timer)
