"""A model's graph as the cpu backend runs it.

In a small network, what follows the last convolution costs a CPU as much as all the convolutions.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from rs_engine.graph.edges import with_pixel_edges
from rs_engine.graph.editing import finished
from rs_engine.graph.info import ModelInfo
from rs_engine.graph.nodes import Writer, add_constant, options_of
from rs_engine.graph.planar import planes_of
from rs_engine.graph.precision import FLOAT, retype
from rs_engine.graph.shuffle import FinalShuffle, final_shuffle, remove_final_shuffle
from rs_engine.graph.skip import move_white
from rs_engine.models.model import Model
from rs_engine.pixels import EXACT_WHITE, DType


def in_pixels(model: Model, dtype: DType) -> bytes:
    """The graph that keeps the backends' contract."""
    retype(restated := model.editable(), FLOAT)
    _wrap(restated, model.info, _fold_skip(restated.graph, model.info, dtype), dtype)
    return finished(restated).SerializeToString()


def in_blocks(model: Model, dtype: DType) -> bytes:
    """The same sums without the final pixel shuffle, or nothing if the model has none.

    Each pixel of its result holds a block, row by row. The status bounds that result from the
    last convolution's input, so that the rounding can be fused into that convolution.
    """
    retype(restated := model.editable(), FLOAT)
    graph = restated.graph
    ending = _ending(graph, model.info)
    if not ending or ending.factor != model.info.scale:
        return b""
    features, (weight, *bias) = ending.conv.inputs[0], map(np.abs, ending.constants)
    white = _fold_skip(graph, model.info, dtype)
    remove_final_shuffle(graph)
    writer, gains = Writer(graph), weight.sum((0, 2, 3), keepdims=True)
    graph.outputs.append(writer.op("Conv", features, gains, *(b.sum(keepdims=True) for b in bias)))
    writer.append()
    _wrap(restated, model.info, white, dtype)
    bound, status = graph.outputs.pop(1), graph.outputs[-1].producer()
    assert status
    status.replace_input_with(0, bound)
    return finished(restated).SerializeToString()


def _fold_skip(graph: ir.Graph, info: ModelInfo, dtype: DType) -> float | None:
    """Makes the enlarged input, if the model adds that, more taps of its last convolution.

    Gives the graph's new white, if that has moved.
    """
    ending, is_bytes = _ending(graph, info), dtype == np.uint8
    if not (ending and ending.skip and _is_centred(ending)):
        return None
    if is_bytes and not (info.value_range == (0, 1) and move_white(graph)):
        return None
    ending = final_shuffle(graph)
    assert ending
    weight, *bias = ending.sorted_constants()
    channels, _, height, width = weight.shape
    copy = np.zeros((channels, info.bands, height, width))
    copy[..., height // 2, width // 2] = np.tile(np.eye(info.bands), (ending.factor**2, 1))
    writer, conv = Writer(graph), ending.conv
    conv.replace_input_with(0, writer.op("Concat", conv.inputs[0], graph.inputs[0], axis=1))
    writer.insert_before(conv)
    for place, array in enumerate([np.concatenate([weight, copy], axis=1), *bias], start=1):
        conv.replace_input_with(place, add_constant(graph, array))
    ending.shuffle.attributes["mode"] = ir.AttrString("mode", "DCR")
    graph.outputs[0] = ending.shuffle.outputs[0]
    return EXACT_WHITE if is_bytes else None


def _wrap(restated: ir.Model, info: ModelInfo, white: float | None, dtype: DType) -> None:
    """With a new `white`, the last convolution rounds to levels: BF16 would round them twice."""
    info = replace(info, value_range=(0, white)) if white else info
    with_pixel_edges(restated, info, dtype, for_cpu=True)
    if white:
        graph = restated.graph
        quantise = next(node for node in reversed(graph) if node.op_type == "QuantizeLinear")
        writer, cast = Writer(graph), quantise.inputs[0] and quantise.inputs[0].producer()
        assert cast
        cast.replace_input_with(
            0, writer.op("Round", writer.op("Mul", cast.inputs[0], 255 / white))
        )
        writer.insert_before(cast)
        quantise.replace_input_with(1, add_constant(graph, 1))


def _ending(graph: ir.Graph, info: ModelInfo) -> FinalShuffle | None:
    is_plain = not (info.channels_last or planes_of(info)) and info.bands == info.output_bands
    ending = final_shuffle(graph) if is_plain else None
    return ending if ending and ending.is_its_own else None


def _is_centred(ending: FinalShuffle) -> bool:
    """Whether the middle tap of its convolution lies on the pixel that it makes."""
    options, sides = options_of(ending.conv), ending.constants[0].shape[2:]
    steps = [*options.get("strides", ()), *options.get("dilations", ())]
    reach = [(side - 1) / 2 for side in sides] * 2
    return list(options.get("pads", (0,) * 4)) == reach and set(steps) <= {1}
