"""Folds a reordering of the input's bands, such as BGR's, into the weights that read it."""

import numpy as np
import onnx_ir as ir

from rs_engine.graph.nodes import Writer, add_constant, constant_of, options_of


def fold_band_order(graph: ir.Graph, bands: int) -> None:
    """Readers that are not plain convolutions get the bands from a 1x1 convolution."""
    image = graph.inputs[0]
    for gather in [node for node in image.consumers() if node.op_type == "Gather"]:
        order = constant_of(gather.inputs[1])
        if options_of(gather).get("axis") != 1 or order is None or order.shape != (bands,):
            continue
        mixing = np.eye(bands, dtype=np.float32)[order]
        for reader, place in list(gather.outputs[0].uses()):
            convs = list(reader.successors()) if reader.op_type == "Pad" else [reader]
            weights = [
                w for c in convs if _is_plain(c) and (w := constant_of(c.inputs[1])) is not None
            ]
            if place or len(weights) < len(convs):
                continue
            for conv, weight in zip(convs, weights, strict=True):
                conv.replace_input_with(
                    1, add_constant(graph, np.einsum("oiyx,ib->obyx", weight, mixing))
                )
            reader.replace_input_with(0, image)
        if gather.outputs[0].uses():
            writer = Writer(graph)
            mixed = writer.op("Conv", image, mixing[..., None, None])
            gather.outputs[0].replace_all_uses_with(mixed)
            writer.insert_before(gather)
        graph.remove(gather, safe=True)


def _is_plain(node: ir.Node) -> bool:
    return node.op_type == "Conv" and options_of(node).get("group", 1) == 1
