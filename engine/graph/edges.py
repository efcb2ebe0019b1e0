"""Wraps a graph so that it takes and gives pixels as callers hold them."""

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

from rs_engine.graph.nodes import add_constant
from rs_engine.graph.shuffle import remove_final_shuffle
from rs_engine.model import Model
from rs_engine.model_info import ModelInfo
from rs_engine.pixels import DType

IMAGE, RESULT, STATUS = "rs_image", "rs_result", "rs_status"
_FLOAT = ir.DataType.FLOAT


def with_pixel_edges(model: Model, dtype: DType) -> onnx.ModelProto:
    """A graph that keeps the contract of `rs_engine.backends.contract` for pixels of `dtype`."""
    wrapped = model.editable()
    shuffle = 1 if model.info.channels_last else remove_final_shuffle(wrapped.graph)
    edges = _Edges(wrapped.graph, model.info, dtype)
    edges.wrap_input()
    edges.wrap_output(shuffle)
    return ir.to_proto(ir.passes.Sequential(RemoveUnusedNodesPass(), NameFixPass())(wrapped).model)


class _Edges:
    def __init__(self, graph: ir.Graph, info: ModelInfo, dtype: DType) -> None:
        self._graph, self._info = graph, info
        self._type = ir.DataType.from_numpy(dtype)
        self._black, white = info.value_range
        self._span = white - self._black
        self._tape = ir.tape.Tape()

    def wrap_input(self) -> None:
        graph, info = self._graph, self._info
        full = 255 if self._type == ir.DataType.UINT8 else 1
        sizes = info.fixed_size or ("height", "width")
        image = ir.val(IMAGE, self._type, ["batch" if info.batches else 1, *sizes, info.bands])
        x = self._apply("Mul", self._cast(image, _FLOAT), self._span / full)
        x = self._apply("Add", x, self._black) if self._black else x
        x = x if info.channels_last else self._transpose(x, [0, 3, 1, 2])
        graph.inputs[0].replace_all_uses_with(self._cast(x, graph.inputs[0].dtype or _FLOAT))
        graph.inputs[0] = image
        graph.insert_before(graph[0], self._tape.nodes)
        self._tape = ir.tape.Tape()

    def wrap_output(self, shuffle: int) -> None:
        graph = self._graph
        y = self._cast(graph.outputs[0], _FLOAT)
        # A sum keeps any infinity or NaN that the clamp would hide.
        status = self._tape.op("ReduceSum", [y], {"keepdims": 0})
        y = self._apply("Sub", y, self._black) if self._black else y
        if self._type == ir.DataType.UINT8:
            y = self._apply("QuantizeLinear", y, self._span / 255)  # rounds and saturates
        else:
            y = self._apply("Min", self._apply("Max", self._apply("Div", y, self._span), 0), 1)
        if shuffle > 1:
            result = self._shuffle(y, shuffle)
        else:
            result = y if self._info.channels_last else self._transpose(y, [0, 2, 3, 1])
        result.name, result.dtype = RESULT, self._type
        status.name, status.dtype = STATUS, _FLOAT
        graph.extend(self._tape.nodes)
        graph.outputs[0] = result
        graph.outputs.append(status)

    def _shuffle(self, blocks: ir.Value, factor: int) -> ir.Value:
        """From channels-first blocks to channels-last pixels, in one pass."""
        sizes = self._tape.op("Shape", [blocks])

        def reshape(
            value: ir.Value, axes: list[int], times: list[int], plus: list[int]
        ) -> ir.Value:
            size = self._apply("Mul", self._apply("Gather", sizes, axes, np.int64), times, np.int64)
            return self._tape.op("Reshape", [value, self._apply("Add", size, plus, np.int64)])

        rows = reshape(blocks, [0, 0, 0, 2, 3], [1, 0, 0, 1, 1], [0, factor, -1, 0, 0])
        pixels = self._transpose(rows, [0, 3, 1, 4, 2])
        return reshape(pixels, [0, 2, 3, 0], [1, factor, factor, 0], [0, 0, 0, -1])

    def _apply(
        self, operation: str, value: ir.Value, constant: float | list[int], dtype: type = np.float32
    ) -> ir.Value:
        return self._tape.op(operation, [value, add_constant(self._graph, constant, dtype)])

    def _cast(self, value: ir.Value, to: ir.DataType) -> ir.Value:
        return self._tape.op("Cast", [value], {"to": int(to)})

    def _transpose(self, value: ir.Value, order: list[int]) -> ir.Value:
        return self._tape.op("Transpose", [value], {"perm": order})
