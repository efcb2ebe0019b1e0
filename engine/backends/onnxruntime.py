"""ONNX Runtime: the cuda backend, and the cpu backend where OpenVINO is missing."""

import importlib
from dataclasses import replace
from typing import Any

import numpy as np

from rs_engine import libraries
from rs_engine.backends.contract import EDGE_DTYPES, Buffers
from rs_engine.cuda.context import Device
from rs_engine.cuda.stream import Stream
from rs_engine.errors import BackendError, reported_as
from rs_engine.graph.edges import IMAGE, RESULT, STATUS, with_pixel_edges
from rs_engine.model import Model
from rs_engine.options import Precision
from rs_engine.pixels import DType, Pixels, Shape

CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"
_FATAL_ONLY = 4  # errors reach the caller as exceptions


def open_session(graph: bytes, provider: str, settings: dict[str, object] | None = None) -> Any:
    """A session that runs on `provider`, where the library would fall back to the CPU."""
    library = libraries.onnxruntime()
    if provider not in library.get_available_providers():
        raise BackendError("this ONNX Runtime has no CUDA: install the cuda12 or cuda13 extra")
    options = library.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    with reported_as(BackendError, "ONNX Runtime cannot load the model"):
        if provider == CUDA_PROVIDER:
            library.preload_dlls()
        session = library.InferenceSession(
            graph, options, [(provider, settings or {})], enable_fallback=False
        )
    if provider not in session.get_providers():
        raise BackendError(
            "ONNX Runtime cannot load CUDA or cuDNN: install the extra for your driver"
        )
    return session


class OnnxRuntimeCpuPlan:
    precision: Precision = "fp32"

    def __init__(self, model: Model, precision: Precision) -> None:
        if precision not in ("auto", "fp32"):
            raise BackendError(f"without OpenVINO it runs in fp32, not {precision}")
        self._model = model
        self._sessions: dict[DType, Any] = {}

    def run(self, batch: Pixels) -> tuple[Pixels, float]:
        if batch.dtype not in self._sessions:
            graph = with_pixel_edges(self._model, batch.dtype).SerializeToString()
            self._sessions[batch.dtype] = open_session(graph, CPU_PROVIDER)
        with reported_as(BackendError, "ONNX Runtime failed"):
            result, status = self._sessions[batch.dtype].run([RESULT, STATUS], {IMAGE: batch})
        return result, float(status)


class OnnxRuntimeCudaPlan:
    capturable = False

    def __init__(self, model: Model, precision: Precision, device: Device) -> None:
        if precision not in ("auto", "fp32", "fp16"):
            raise BackendError(f"it runs in fp32 or fp16, not {precision}")
        if precision == "auto":
            # An unknown graph may hold a norm or a softmax that FP16 spoils without overflowing.
            precision = "fp16" if model.info.provenance else "fp32"
        self.precision: Precision = precision
        self._model = _in_fp16(model) if precision == "fp16" else model
        self._device = device.ordinal
        # Twice the activations, for cuDNN's workspace and the allocator's slack.
        self.bytes_per_pixel = 2 * model.info.peak_values * (2 if precision == "fp16" else 4)
        self._sessions = {EDGE_DTYPES[0]: self._open(EDGE_DTYPES[0])}

    def scratch_bytes(self, shape: Shape) -> int:
        return 0

    def enqueue(self, stream: Stream, shape: Shape, dtype: DType, buffers: Buffers) -> None:
        if dtype not in self._sessions:
            self._sessions[dtype] = self._open(dtype)
        session, info, device = self._sessions[dtype], self._model.info, self._device
        larger = [*shape.scaled(info.scale), info.output_bands]
        # The library computes on its own stream, and returns when that is done.
        stream.synchronise()
        with reported_as(BackendError, "ONNX Runtime failed"):
            binding = session.io_binding()
            binding.bind_input(IMAGE, "cuda", device, dtype, [*shape, info.bands], buffers.image)
            binding.bind_output(RESULT, "cuda", device, dtype, larger, buffers.result)
            binding.bind_output(STATUS, "cuda", device, np.float32, [], buffers.status)
            session.run_with_iobinding(binding)

    def close(self) -> None:
        self._sessions.clear()

    def _open(self, dtype: DType) -> Any:
        settings: dict[str, object] = {
            "device_id": self._device,
            "use_tf32": 0,
            "cudnn_conv_algo_search": "HEURISTIC",  # a full search would recur for every shape
            "arena_extend_strategy": "kSameAsRequested",
        }
        graph = with_pixel_edges(self._model, dtype).SerializeToString()
        return open_session(graph, CUDA_PROVIDER, settings)


def _in_fp16(model: Model) -> Model:
    libraries.onnxruntime()
    converter = importlib.import_module("onnxruntime.transformers.float16")
    with reported_as(BackendError, "the model cannot be converted to fp16"):
        # By default it clips weights at 10,000.
        proto = converter.convert_float_to_float16(model.proto, max_finite_val=65504)
    return replace(model, proto=proto)
