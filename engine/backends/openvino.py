"""OpenVINO on the CPU."""

from typing import Any

import numpy as np

from rs_engine import libraries
from rs_engine.errors import BackendError, reported_as
from rs_engine.graph.edges import RESULT, STATUS, with_pixel_edges
from rs_engine.model import Model
from rs_engine.options import Precision
from rs_engine.pixels import DType, Pixels


class OpenVinoPlan:
    def __init__(self, model: Model, precision: Precision) -> None:
        self._model = model
        self._core = libraries.openvino().Core()
        has_bf16 = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        if precision not in ("auto", "fp32", "bf16"):
            raise BackendError(f"it runs in fp32 or bf16, not {precision}")
        if precision == "bf16" and not has_bf16:
            raise BackendError("this processor has no BF16: use fp32")
        self.precision: Precision = "bf16" if has_bf16 and precision != "fp32" else "fp32"
        self._named_bf16 = precision == "bf16"
        self._requests: dict[DType, Any] = {}

    def run(self, batch: Pixels) -> tuple[Pixels, float]:
        with reported_as(BackendError, "OpenVINO failed"):
            if batch.dtype not in self._requests:
                self._requests[batch.dtype] = self._compile(batch.dtype)
            outputs = self._requests[batch.dtype].infer([batch], share_outputs=True)
        return outputs[RESULT], float(outputs[STATUS])

    def _compile(self, dtype: DType) -> Any:
        # BF16 has 8 significant bits, which would band deeper data.
        bf16 = self._named_bf16 or (self.precision == "bf16" and dtype == np.uint8)
        graph = self._core.read_model(with_pixel_edges(self._model, dtype).SerializeToString())
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_CPU_PINNING": False,  # the host's threads are not ours to place
        }
        return self._core.compile_model(graph, "CPU", settings).create_infer_request()
