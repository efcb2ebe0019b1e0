"""ONNX Runtime's sessions, and the cpu backend where OpenVINO is missing."""

from collections.abc import Mapping
from typing import Any, ClassVar

from rs_engine.errors import BackendError, reported_as
from rs_engine.pixels import Pixels
from rs_engine.system import libraries

CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"


def open_session(graph: bytes, provider: str, settings: dict[str, object] | None = None) -> Any:
    """A session that runs on `provider`, where the library would fall back to the CPU."""
    library = libraries.onnxruntime()
    if provider not in library.get_available_providers():
        raise BackendError("this ONNX Runtime has no CUDA: install the cuda12 or cuda13 extra")
    options = library.SessionOptions()
    options.log_severity_level = libraries.FATAL_ONLY
    options.intra_op_num_threads = libraries.stated_threads() or 0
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


class OnnxRuntimeGraph:
    gains_from_one_shape: ClassVar[bool] = False

    def __init__(
        self, graph: bytes, *, bf16: bool = False, shape: tuple[int, ...] | None = None
    ) -> None:
        self._session = open_session(graph, CPU_PROVIDER)

    @staticmethod
    def identity() -> str:
        return f"ONNX Runtime {libraries.onnxruntime().__version__}"

    @staticmethod
    def has_bf16() -> bool:
        return False

    def run(self, batch: Pixels) -> Mapping[str, Pixels]:
        names = [output.name for output in self._session.get_outputs()]
        with reported_as(BackendError, "ONNX Runtime failed"):
            outputs = self._session.run(names, {self._session.get_inputs()[0].name: batch})
        return dict(zip(names, outputs, strict=True))

    def int8_layers(self) -> None:
        return None
