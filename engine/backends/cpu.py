"""The cpu backend: OpenVINO, or ONNX Runtime where only that is installed."""

from collections.abc import Mapping
from functools import partial
from typing import Protocol

from rs_engine.backends.contract import BYTES, FLOATS, Candidate, PlanRequest
from rs_engine.backends.onnxruntime import OnnxRuntimeGraph
from rs_engine.backends.openvino import OpenVinoGraph
from rs_engine.config import Precision
from rs_engine.errors import BackendError
from rs_engine.graph.names import RESULT, STATUS
from rs_engine.models.model import Model
from rs_engine.pixels import DType, Pixels
from rs_engine.system import libraries


class CpuGraph(Protocol):
    """Any ONNX graph with one input, ready to run."""

    def __init__(self, graph: bytes, *, bf16: bool = False) -> None: ...

    @staticmethod
    def identity() -> str: ...

    @staticmethod
    def has_bf16() -> bool: ...

    def run(self, batch: Pixels) -> Mapping[str, Pixels]:
        """The outputs by name, valid until the next call."""

    def int8_layers(self) -> int | None: ...


def cpu_library() -> type[CpuGraph]:
    return OpenVinoGraph if libraries.installed("openvino") else OnnxRuntimeGraph


def candidates(request: PlanRequest) -> list[Candidate]:
    plan = partial(CpuPlan, request.model, request.precision)
    if request.precision == "int8":
        # A layer too fragile for INT8 may be so for BF16 too.
        return [Candidate(plan, is_shortcut=True), Candidate(partial(plan, exact_floats=True))]
    in_fp32 = (BYTES, FLOATS) if request.precision == "fp32" else (FLOATS,)
    return [Candidate(plan, reference_for=in_fp32)]


class CpuPlan:
    """A plan on the CPU. INT8 runs its float layers in BF16 where it can, unless `exact_floats`."""

    def __init__(self, model: Model, precision: Precision, *, exact_floats: bool = False) -> None:
        self._model, self._library = model, cpu_library()
        if precision == "bf16" and not self._library.has_bf16():
            raise BackendError("it has no BF16 on this processor")
        self.precision: Precision = precision
        beside_int8 = precision == "int8" and model.info.task == "upscale" and not exact_floats
        self._bf16 = (precision == "bf16" or beside_int8) and self._library.has_bf16()
        self.identity = self._library.identity() + " with BF16" * self._bf16
        self._graphs: dict[DType, CpuGraph] = {}

    def run(self, batch: Pixels) -> tuple[Pixels, float]:
        outputs = self._graph(batch.dtype).run(batch)
        return outputs[RESULT], float(outputs[STATUS])

    def int8_layers(self) -> int | None:
        return self._graph(BYTES).int8_layers()

    def _graph(self, dtype: DType) -> CpuGraph:
        if dtype not in self._graphs:
            # BF16 has 8 significant bits, which would band deeper data.
            bf16 = self._bf16 and dtype == BYTES
            graph = self._model.derived(f"for a CPU, in {dtype}", partial(self._wrapped, dtype))
            self._graphs[dtype] = self._library(graph, bf16=bf16)
        return self._graphs[dtype]

    def _wrapped(self, dtype: DType) -> bytes:
        from rs_engine.graph.edges import with_pixel_edges  # late, as it imports ONNX

        return with_pixel_edges(self._model.editable(), self._model.info, dtype, for_cpu=True)
