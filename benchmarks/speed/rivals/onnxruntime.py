"""Plain ONNX Runtime at its best: input and output bound on its device, and FP16 on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

from rs_bench.speed.rivals.graphs import as_input, as_result, plain_graph
from rs_bench.speed.timing import Ready, wall_clock
from rs_engine.backends.onnxruntime import CPU_PROVIDER, CUDA_PROVIDER, open_session
from rs_engine.cuda.context import Device
from rs_engine.errors import BackendError, reported_as
from rs_engine.graph.names import IMAGE, RESULT
from rs_engine.graph.precision import FLOAT, HALF
from rs_engine.models.model import Model
from rs_engine.pixels import Pixels
from rs_engine.system.libraries import onnxruntime


@contextmanager
def plain_onnxruntime(model: Model, gpu: Device | None, frame: Pixels) -> Iterator[Ready]:
    floats, place = (HALF, ("cuda", gpu.ordinal)) if gpu else (FLOAT, ("cpu", 0))
    settings: dict[str, object] = {"device_id": gpu.ordinal, "prefer_nhwc": 1} if gpu else {}
    provider = CUDA_PROVIDER if gpu else CPU_PROVIDER
    session = open_session(plain_graph(model, floats), provider, settings)
    with reported_as(BackendError, "ONNX Runtime failed"):
        binding = session.io_binding()
        image = onnxruntime().OrtValue.ortvalue_from_numpy(as_input(frame, floats), *place)
        binding.bind_ortvalue_input(IMAGE, image)
        binding.bind_output(RESULT, *place)
        session.run_with_iobinding(binding)
        result = as_result(binding.copy_outputs_to_cpu()[0])
    timer = wall_clock(lambda: session.run_with_iobinding(binding))  # which waits for the device
    yield Ready(result, timer, timer if gpu else None)
