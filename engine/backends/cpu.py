"""The cpu backend: OpenVINO, or ONNX Runtime where only that is installed."""

from collections import deque
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import ClassVar, Protocol, TypeAlias

import numpy as np

from rs_engine.backends.contract import BYTES, FLOATS, Candidate, PlanRequest
from rs_engine.backends.onnxruntime import OnnxRuntimeGraph
from rs_engine.backends.openvino import OpenVinoGraph
from rs_engine.config import Precision
from rs_engine.errors import BackendError
from rs_engine.graph.names import RESULT, STATUS
from rs_engine.models.model import Model, digest
from rs_engine.pictures.resample import shuffle_into
from rs_engine.pixels import DType, Pixels, round_up
from rs_engine.system import cache, libraries

_LEAST_COMPILED = 1 << 16  # pixels in a shape: a smaller one would be slow to repay its compiling
_MOST_COMPILED, _MOST_REMEMBERED = 2, 16  # shapes
_TRIAL_SIDE = 72

_Kind: TypeAlias = tuple[tuple[int, ...], DType]


class CpuGraph(Protocol):
    """Any ONNX graph with one input, ready to run."""

    gains_from_one_shape: ClassVar[bool]

    def __init__(
        self, graph: bytes, *, bf16: bool = False, shape: tuple[int, ...] | None = None
    ) -> None:
        """`shape` is the only one that it will be given, if that is known."""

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
        self._seen: deque[_Kind] = deque(maxlen=_MOST_REMEMBERED)
        self._compiled: dict[_Kind, _OneShape] = {}  # the last used comes last
        self._in_blocks: dict[DType, bytes] = {}

    def run(self, batch: Pixels) -> tuple[Pixels, float]:
        graph = self._for_one_shape(batch) or self._graph(batch.dtype)
        outputs = graph.run(batch)
        return outputs[RESULT], float(outputs[STATUS])

    def int8_layers(self) -> int | None:
        return self._graph(BYTES).int8_layers()

    def _graph(self, dtype: DType) -> CpuGraph:
        if dtype not in self._graphs:
            self._graphs[dtype] = self._opened(self._derived("in_pixels", dtype), dtype)
        return self._graphs[dtype]

    def _for_one_shape(self, batch: Pixels) -> "_OneShape | None":
        """A faster graph for a large shape that has come before."""
        kind, dtype = (batch.shape, batch.dtype), batch.dtype
        if batch[..., 0].size < _LEAST_COMPILED or not self._library.gains_from_one_shape:
            return None
        if not (graph := self._compiled.pop(kind, None)):
            if kind not in self._seen:
                self._seen.append(kind)
                return None
            if dtype not in self._in_blocks:
                self._in_blocks[dtype] = self._tried(dtype)
            if not self._in_blocks[dtype]:
                return None
            if len(self._compiled) == _MOST_COMPILED:
                # Shapes that take turns must not be compiled again at every turn.
                del self._compiled[next(iter(self._compiled))]
                self._seen.clear()
            graph = self._one_shape(self._in_blocks[dtype], batch)
        self._compiled[kind] = graph
        return graph

    def _tried(self, dtype: DType) -> bytes:
        """The graph in blocks, if it gives the same bits here: no result may depend on history."""
        info, graph = self._model.info, self._derived("in_blocks", dtype)

        def agrees() -> bytes:
            size = info.fixed_size or (round_up(_TRIAL_SIDE, info.size_multiple),) * 2
            levels = np.random.default_rng(0).integers(256, size=(1, *size, info.bands))
            batch = (levels if dtype == BYTES else levels / 255).astype(dtype)
            try:
                result = self._one_shape(graph, batch).run(batch)[RESULT]
            except BackendError:
                return b""
            return b"yes" * np.array_equal(result, self._graph(dtype).run(batch)[RESULT])

        key = ["one shape agrees", self.identity, digest(graph)]
        return graph if graph and cache.cached(key, agrees) else b""

    def _one_shape(self, graph: bytes, batch: Pixels) -> "_OneShape":
        return _OneShape(
            self._opened(graph, batch.dtype, batch.shape), batch, self._model.info.scale
        )

    def _opened(self, graph: bytes, dtype: DType, shape: tuple[int, ...] | None = None) -> CpuGraph:
        # BF16 has 8 significant bits, which would band deeper data.
        return self._library(graph, bf16=self._bf16 and dtype == BYTES, shape=shape)

    def _derived(self, form: str, dtype: DType) -> bytes:
        def build() -> bytes:
            from rs_engine.backends import cpu_graphs  # late, as it imports ONNX

            return bytes(getattr(cpu_graphs, form)(self._model, dtype))

        passes = digest(Path(__file__).with_name("cpu_graphs.py").read_bytes())
        return self._model.derived(f"for a CPU, {form}, {dtype}, {passes}", build)


class _OneShape:
    """A graph that gives blocks for batches of one shape, and the array they are shuffled into."""

    def __init__(self, graph: CpuGraph, batch: Pixels, scale: int) -> None:
        count, height, width, bands = batch.shape
        self._graph = graph
        self._result = np.empty((count, height * scale, width * scale, bands), batch.dtype)

    def run(self, batch: Pixels) -> Mapping[str, Pixels]:
        outputs = self._graph.run(batch)
        for blocks, picture in zip(outputs[RESULT], self._result, strict=True):
            shuffle_into(picture, blocks)
        return {RESULT: self._result, STATUS: outputs[STATUS]}
