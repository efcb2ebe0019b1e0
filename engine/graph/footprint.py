"""Estimates the memory that a graph works in."""

from dataclasses import replace
from math import prod

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from rs_engine.graph.editing import editable
from rs_engine.graph.info import ModelInfo


def with_sizes(proto: onnx.ModelProto, info: ModelInfo) -> tuple[ir.Graph, int]:
    """The graph with its tensors' shapes for one small image, and that image's pixels."""
    size = info.fixed_size or (64, 64)
    input_shape = (1, *size, info.bands) if info.channels_last else (1, info.bands, *size)
    model = editable(proto)
    for node in model.graph:
        for value in node.outputs:
            value.shape = None
    model.graph.inputs[0].shape = ir.Shape(input_shape)
    graph = common.ShapeInferencePass(check_type=False, strict_mode=False)(model).model.graph
    return graph, prod(size)


def with_footprint(proto: onnx.ModelProto, info: ModelInfo) -> ModelInfo:
    """Fills in the most activations alive at once, and the largest tensor, with nodes in order."""
    graph, pixels = with_sizes(proto, info)
    last_reader = {value: node for node in graph for value in node.inputs}
    alive: dict[ir.Value | None, int] = {graph.inputs[0]: info.bands * pixels}
    peak = widest = 0
    for node in graph:
        # A size that only running would reveal is guessed generously.
        guess = max(64 * info.bands * pixels, *(alive.get(value, 0) for value in node.inputs), 0)
        for value in node.outputs:
            known = value.shape is not None and value.shape.is_static()
            alive[value] = prod(value.shape.numpy()) if value.shape is not None and known else guess
        peak, widest = max(peak, sum(alive.values())), max(widest, *alive.values())
        for read in node.inputs:
            if last_reader[read] is node:
                alive.pop(read, None)
    return replace(info, peak_values=peak // pixels, widest_values=widest // pixels)
