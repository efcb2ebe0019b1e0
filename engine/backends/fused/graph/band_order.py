"""Folds a reordering of the input's bands, such as BGR's, into the weights that read it."""

import numpy as np
import onnx_ir as ir

from rs_engine.graph.nodes import add_constant, constant_of, options_of
from rs_engine.pixels import Pixels


def fold_band_order(graph: ir.Graph) -> None:
    """The reordering is a 1x1 convolution. It stays for readers that are not convolutions."""
    image = graph.inputs[0]
    for swap in list(image.consumers()):
        if (order := _order(swap)) is None:
            continue
        for reader, place in list(swap.outputs[0].uses()):
            convs = list(reader.successors()) if reader.op_type == "Pad" else [reader]
            weights = [weight for conv in convs if (weight := _weight(conv)) is not None]
            if not place and len(weights) == len(convs):
                for conv, weight in zip(convs, weights, strict=True):
                    conv.replace_input_with(1, add_constant(graph, weight[:, np.argsort(order)]))
                reader.replace_input_with(0, image)
        if not swap.outputs[0].uses() and not swap.outputs[0].is_graph_output():
            graph.remove(swap, safe=True)


def _weight(node: ir.Node) -> Pixels | None:
    is_plain = node.op_type == "Conv" and options_of(node).get("group", 1) == 1
    return constant_of(node.inputs[1]) if is_plain else None


def _order(node: ir.Node) -> Pixels | None:
    """For a convolution that only reorders bands: the input band that each output takes."""
    weight, options = _weight(node), options_of(node)
    moves = any(options.get("pads", [])) or set(options.get("strides", [1])) != {1}
    if weight is None or len(node.inputs) > 2 or moves:
        return None
    order: Pixels = weight.reshape(len(weight), -1).argmax(1)
    matches = np.array_equal(weight, np.eye(len(weight))[order % len(weight), :, None, None])
    return order if matches and len(set(order)) == len(order) else None
