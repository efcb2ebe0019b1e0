"""Changes the float type that a graph computes in."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from rs_engine.errors import BackendError
from rs_engine.graph.nodes import add_constant, constant_of

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
QUANTISING = ("QuantizeLinear", "DequantizeLinear")


def retype(model: ir.Model, to: ir.DataType) -> None:
    """Gives that float type to all that depends on the pixels, and not to arithmetic on sizes."""
    graph = model.graph
    if graph.inputs[0].dtype == to:
        return
    if any(graph.subgraphs()):
        raise BackendError("a graph with branches or loops cannot change its precision")
    nodes = pixel_nodes(graph)
    pixels = {*graph.inputs, *(value for node in nodes for value in node.outputs)}
    operands = [
        (node, i, value)
        for node in nodes
        for i, value in enumerate(node.inputs[:1] if node.op_type == "Resize" else node.inputs)
        if value is not None and value not in pixels
    ]
    if any(value.dtype is None and constant_of(value) is None for _, _, value in operands):
        common.ShapeInferencePass(check_type=False, strict_mode=False)(model)

    converted: dict[ir.Value, ir.Value] = {}
    for node, i, value in operands:
        if value not in converted:
            converted[value] = _converted(graph, node, value, to)
        node.replace_input_with(i, converted[value])
    for node in nodes:
        if node.op_type == "Cast" and ir.DataType(node.attributes["to"].value).is_floating_point():
            node.attributes["to"] = ir.AttrInt64("to", to)
    for value in pixels:
        if value.dtype is not None and value.dtype.is_floating_point():
            value.type = ir.TensorType(to)
    common.RemoveUnusedNodesPass()(model)


def pixel_nodes(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that compute on the image or quantise weights, and not merely on sizes."""
    reached: set[ir.Value | None] = set(graph.inputs)
    nodes = []
    for node in graph:
        reads_pixels = not reached.isdisjoint(node.inputs) and node.op_type not in ("Shape", "Size")
        if reads_pixels or node.op_type in QUANTISING:
            nodes.append(node)
            reached.update(node.outputs)
    return nodes


def _converted(graph: ir.Graph, reader: ir.Node, value: ir.Value, to: ir.DataType) -> ir.Value:
    array = constant_of(value)
    if array is not None:
        with np.errstate(over="ignore"):  # infinite weights are caught in the output
            return add_constant(graph, array, to.numpy()) if array.dtype.kind == "f" else value
    if value.dtype is None or not value.dtype.is_floating_point():
        return value
    cast = ir.node("Cast", [value], {"to": int(to)})
    graph.insert_before(reader, cast)
    return cast.outputs[0]
