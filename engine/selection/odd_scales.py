"""Restates an upscaler at a whole scale that does not divide its own, such as 3 from 4."""

from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from rs_engine.graph.info import ModelInfo
from rs_engine.graph.nodes import Writer, add_constant
from rs_engine.graph.shuffle import final_shuffle
from rs_engine.models.model import Model
from rs_engine.pixels import Pixels


def at_scale(model: Model, scale: int) -> Model:
    """Each pixel is the mean of the model's result over its area."""
    changed = model.changed(partial(_fold, model.info, scale))
    return Model(changed.proto, replace(model.info, scale=scale))


def _fold(info: ModelInfo, scale: int, model: ir.Model) -> None:
    """No output pixel straddles two of the input's, so each block is a mix of the old one."""
    graph, mix = model.graph, _block_mix(info.scale, scale, info.output_bands)
    ending = None if info.channels_last else final_shuffle(graph)
    if ending and ending.factor == info.scale and ending.is_its_own:
        for place, array in enumerate(ending.sorted_constants(), start=1):
            folded = add_constant(graph, np.tensordot(mix, array, 1), array.dtype)
            ending.conv.replace_input_with(place, folded)
        ending.shuffle.attributes["blocksize"] = ir.AttrInt64("blocksize", scale)
        ending.shuffle.attributes["mode"] = ir.AttrString("mode", "DCR")
        if ending.skip:
            ending.skip.replace_input_with(2, add_constant(graph, [1, 1, scale, scale]))
    else:
        writer, y = Writer(graph), graph.outputs[0]
        dtype = y.dtype or ir.DataType.FLOAT
        weight = mix.reshape(len(mix), info.scale, info.scale, -1).transpose(0, 3, 1, 2).copy()
        y = writer.op("Transpose", y, perm=[0, 3, 1, 2]) if info.channels_last else y
        y = writer.op("Conv", y, writer.constant(weight, dtype.numpy()), strides=[info.scale] * 2)
        y = writer.op("DepthToSpace", y, blocksize=scale)
        y = writer.op("Transpose", y, perm=[0, 2, 3, 1]) if info.channels_last else y
        writer.insert_after(graph[-1])
        graph.outputs[0], y.dtype = y, dtype
    for node in graph:
        for value in node.outputs:
            value.shape = None


def _block_mix(old: int, new: int, bands: int) -> Pixels:
    """(new block, old block), each by row, then column, then band."""
    along = np.eye(old).repeat(new, 0).reshape(new, old, old).mean(axis=1)
    return np.kron(np.kron(along, along), np.eye(bands))
