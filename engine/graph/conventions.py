"""Folds BGR order and a smaller output scale into a model."""

import numpy as np
import onnx_ir as ir

from rs_engine.graph.info import ModelInfo
from rs_engine.graph.nodes import Writer, add_constant
from rs_engine.graph.shuffle import FinalShuffle, final_shuffle
from rs_engine.pixels import Pixels


def fold_conventions(info: ModelInfo, bgr: bool, factor: int, model: ir.Model) -> None:
    """`factor` reduces the result, to the mean of each square of that many pixels a side."""
    graph, order = model.graph, np.eye(info.output_bands)[:: -1 if bgr else 1]
    ending = None if info.channels_last else final_shuffle(graph)
    if ending and ending.factor > factor and ending.is_its_own:
        _fold_into_ending(graph, ending, order, factor)
        skip = ending.skip  # it goes from input to output, so two swaps cancel
    else:
        skip = None
        if factor > 1 or (bgr and info.task == "upscale"):
            writer, squares = Writer(graph), np.full((factor, factor), 1 / factor**2)
            result = _mixed(writer, graph.outputs[0], order[..., None, None] * squares, info)
            writer.insert_after(graph[-1])
            graph.outputs[0] = result
    if bgr:
        _swap_input(graph, info, skip)
    for node in graph:
        for value in node.outputs:
            value.shape = None


def _fold_into_ending(graph: ir.Graph, ending: FinalShuffle, order: Pixels, factor: int) -> None:
    side = ending.factor // factor
    for i, array in enumerate(ending.sorted_constants(), start=1):
        blocks = array.astype(float).reshape(side, factor, side, factor, len(order), -1)
        folded = (order @ blocks.mean(axis=(1, 3))).reshape(-1, *array.shape[1:])
        ending.conv.replace_input_with(i, add_constant(graph, folded, array.dtype))
    ending.shuffle.attributes["blocksize"] = ir.AttrInt64("blocksize", side)
    ending.shuffle.attributes["mode"] = ir.AttrString("mode", "DCR")
    if ending.skip:
        ending.skip.replace_input_with(2, add_constant(graph, [1, 1, side, side]))


def _swap_input(graph: ir.Graph, info: ModelInfo, leave: ir.Node | None) -> None:
    """By a layer of its own, so that every sum keeps its order and the result is exactly RGB's."""
    image, writer = graph.inputs[0], Writer(graph)
    readers = [use for use in image.uses() if use.node is not leave and use.node.op_type != "Shape"]
    swapped = _mixed(writer, image, np.eye(3)[::-1, :, None, None], info)
    writer.insert_before(graph[0])
    for node, place in readers:
        node.replace_input_with(place, swapped)


def _mixed(writer: Writer, value: ir.Value, weight: Pixels, info: ModelInfo) -> ir.Value:
    """By a convolution, which every backend has."""
    dtype = value.dtype or ir.DataType.FLOAT
    constant, side = writer.constant(weight.copy(), dtype.numpy()), weight.shape[-1]
    if info.channels_last:
        value = writer.op("Transpose", value, perm=[0, 3, 1, 2])
    result = writer.op("Conv", value, constant, strides=[side, side])
    if info.channels_last:
        result = writer.op("Transpose", result, perm=[0, 2, 3, 1])
    result.dtype = dtype
    return result
