"""Restates INT8 convolutions for OpenVINO, which mistakes small activation scales.

Given a scale of about 0.003 it runs the layer in float and draws a wrong picture. The same layer
on whole levels, with that scale moved into its weights' scales, is right.
"""

from functools import cache

import onnx_ir as ir

from rs_engine.graph.nodes import Writer, add_constant, concatenated, constant_of


def convolve_whole_levels(graph: ir.Graph) -> None:
    """Moves each INT8 convolution's input scale into its weights' scales, which must be FP32."""

    @cache
    def whole_levels(source: ir.Node) -> ir.Value:
        writer = Writer(graph)
        levels = writer.op("DequantizeLinear", source.inputs[0], 1, *source.inputs[2:])
        writer.insert_after(source)
        return levels

    for node in [node for node in graph if node.op_type == "Conv"]:
        producers = [
            value and value.producer() for value in (node.inputs[1], *concatenated(node.inputs[0]))
        ]
        dequantisers = [p for p in producers if p and p.op_type == "DequantizeLinear"]
        scales = [scale for p in dequantisers if (scale := constant_of(p.inputs[1])) is not None]
        if len(scales) < len(producers) or len({scale.tobytes() for scale in scales[1:]}) > 1:
            continue
        weights, *sources = dequantisers
        if scales[1].size > 1 or len(weights.outputs[0].uses()) > 1:
            continue
        weights.replace_input_with(1, add_constant(graph, scales[0] * scales[1].item()))
        writer = Writer(graph)
        node.replace_input_with(0, writer.concatenate([whole_levels(source) for source in sources]))
        writer.insert_before(node)
