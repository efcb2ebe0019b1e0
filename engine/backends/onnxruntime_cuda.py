"""The cuda backend: ONNX Runtime, computing between our own buffers."""

from functools import partial
from typing import Any

from rs_engine.backends.contract import BYTES, FLOATS, Buffers, Candidate, PlanRequest, Work
from rs_engine.backends.onnxruntime import CUDA_PROVIDER, OnnxRuntimeGraph, open_session
from rs_engine.config import Precision
from rs_engine.cuda.context import Device
from rs_engine.cuda.stream import Stream
from rs_engine.errors import BackendError, reported_as
from rs_engine.graph.edges import with_pixel_edges
from rs_engine.graph.names import IMAGE, RESULT, STATUS
from rs_engine.graph.precision import FLOAT, HALF
from rs_engine.models.model import Model
from rs_engine.pixels import DType, Shape


def candidates(request: PlanRequest) -> list[Candidate]:
    return [Candidate(partial(OnnxRuntimeCudaPlan, request.model, request.precision, request.gpu))]


class OnnxRuntimeCudaPlan:
    def __init__(self, model: Model, precision: Precision, device: Device) -> None:
        self.precision: Precision = precision
        self.identity = OnnxRuntimeGraph.identity()
        self._model, self._device = model, device.ordinal
        self._sessions: dict[DType, Any] = {BYTES: self._open(BYTES)}

    def scratch_bytes(self, shape: Shape, dtype: DType) -> int:
        return 0

    def bind(
        self, stream: Stream, shape: Shape, dtype: DType, buffers: Buffers, once: bool
    ) -> Work:
        if dtype not in self._sessions:
            self._sessions[dtype] = self._open(dtype)
        session, info, device = self._sessions[dtype], self._model.info, self._device
        larger = [*shape.scaled(info.scale), info.output_bands]

        def run() -> None:
            # The library computes on its own stream, and returns when that is done.
            stream.synchronise()
            with reported_as(BackendError, "ONNX Runtime failed"):
                binding = session.io_binding()
                binding.bind_input(
                    IMAGE, "cuda", device, dtype, [*shape, info.bands], buffers.image
                )
                binding.bind_output(RESULT, "cuda", device, dtype, larger, buffers.result)
                binding.bind_output(STATUS, "cuda", device, FLOATS, [], buffers.status)
                session.run_with_iobinding(binding)

        return Work(run, capturable=False)

    def int8_layers(self) -> int:
        return 0

    def close(self) -> None:
        self._sessions.clear()

    def _open(self, dtype: DType) -> Any:
        settings: dict[str, object] = {
            "device_id": self._device,
            "use_tf32": 0,
            "cudnn_conv_algo_search": "HEURISTIC",  # a full search would recur for every shape
            "arena_extend_strategy": "kSameAsRequested",
        }
        graph = with_pixel_edges(
            self._model.editable(),
            self._model.info,
            dtype,
            HALF if self.precision == "fp16" else FLOAT,
        )
        return open_session(graph, CUDA_PROVIDER, settings)
