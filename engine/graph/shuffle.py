"""Takes a final pixel shuffle out of a graph, so that it can be done last, on 8-bit pixels."""

import numpy as np
import onnx_ir as ir

from rs_engine.graph.nodes import add_constant, block_order, constant_of, options_of, repeat_factor


def remove_final_shuffle(graph: ir.Graph) -> int:
    """For a graph that ends in Conv and DepthToSpace, perhaps plus an enlarged tensor.

    Returns the shuffle's factor, or 1 if nothing changed. Each output pixel then holds its block,
    row by row. The nodes that were replaced stay in the graph, unused.
    """
    last = graph.outputs[0].producer()
    if last is None:
        return 1
    terms = (
        [value and value.producer() for value in last.inputs] if last.op_type == "Add" else [last]
    )
    shuffle = next((node for node in terms if node and node.op_type == "DepthToSpace"), None)
    conv = shuffle and shuffle.inputs[0] and shuffle.inputs[0].producer()
    if not shuffle or not conv or conv.op_type != "Conv" or options_of(conv).get("group", 1) != 1:
        return 1
    factor, mode = options_of(shuffle)["blocksize"], options_of(shuffle).get("mode", "DCR")
    arrays = [array for value in conv.inputs[1:] if (array := constant_of(value)) is not None]
    skips = [node for node in terms if node is not shuffle]
    if len(arrays) != len(conv.inputs) - 1 or not all(
        node and repeat_factor(node) == factor and node.inputs[0] is graph.inputs[0]
        for node in skips
    ):
        return 1

    tape, dtype, channels = ir.tape.Tape(), arrays[0].dtype, len(arrays[0])
    order = block_order(channels, factor, mode)
    constants = [add_constant(graph, array[order], dtype) for array in arrays]
    blocks = tape.op("Conv", [conv.inputs[0], *constants], conv.attributes)
    if skips:
        copy = np.tile(np.eye(channels // factor**2), (factor**2, 1))[..., None, None]
        copied = tape.op("Conv", [graph.inputs[0], add_constant(graph, copy, dtype)])
        blocks = tape.op("Add", [blocks, copied])
    graph.extend(tape.nodes)
    graph.outputs[0] = blocks
    return int(factor)
