"""Keeps exact the path by which a model adds its detail to its own enlarged input."""

import onnx_ir as ir

from rs_engine.graph.nodes import Writer, add_constant, options_of
from rs_engine.graph.precision import FLOAT, QUANTISING, pixel_nodes
from rs_engine.graph.shuffle import final_shuffle
from rs_engine.pixels import EXACT_WHITE

# Each gives a f(x) for a x, if a > 0. Quantisation nearly does.
_HOMOGENEOUS = {"Pad", "Relu", "LeakyRelu", "PRelu", "DepthToSpace", "Resize", *QUANTISING}


def input_skip(graph: ir.Graph) -> ir.Node | None:
    """The Resize of the input that the graph's last node adds to its detail, if it ends so."""
    last = graph.outputs[0].producer()
    terms = [x.producer() for x in last.inputs if x] if last and last.op_type == "Add" else []
    resizes = (node for node in terms if node and node.op_type == "Resize")
    return next((node for node in resizes if node.inputs[0] is graph.inputs[0]), None)


def add_in_fp32(graph: ir.Graph, skip: ir.Node, exact_input: ir.Value) -> None:
    """FP16 would round away the low bits of 16-bit and float pixels."""
    writer, last = Writer(graph), graph.outputs[0].producer()
    assert last
    (detail,) = (term for term in last.inputs if term is not skip.outputs[0])
    enlarged = writer.op("Resize", exact_input, *skip.inputs[1:], **options_of(skip))
    graph.outputs[0] = writer.op("Add", writer.op("Cast", detail, to=FLOAT), enlarged)
    writer.insert_after(graph[-1])


def move_white(graph: ir.Graph) -> bool:
    """Makes an FP32 graph with such a skip work from 0 to EXACT_WHITE, and says whether it has."""
    ending = final_shuffle(graph)
    if not (ending and ending.skip and ending.is_its_own):
        return False
    inner = pixel_nodes(graph)[:-1]
    if all(n.op_type in _HOMOGENEOUS or (n.op_type, len(n.inputs)) == ("Conv", 2) for n in inner):
        return True  # its range makes no difference to it
    image, writer = graph.inputs[0], Writer(graph)
    readers = [use for use in image.uses() if use.node is not ending.skip]
    usual = writer.op("Mul", image, 1 / EXACT_WHITE)
    writer.insert_before(graph[0])
    for node, place in readers:
        node.replace_input_with(place, usual)
    for place, array in enumerate(ending.constants, start=1):
        ending.conv.replace_input_with(place, add_constant(graph, array * EXACT_WHITE))
    return True
