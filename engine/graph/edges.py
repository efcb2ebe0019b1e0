"""Wraps a graph so that it takes and gives pixels as callers hold them."""

from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from rs_engine.graph.editing import finished
from rs_engine.graph.info import ModelInfo
from rs_engine.graph.levels import convolve_whole_levels
from rs_engine.graph.names import IMAGE, RESULT, STATUS
from rs_engine.graph.nodes import Writer
from rs_engine.graph.planar import planes_of
from rs_engine.graph.precision import FLOAT, retype
from rs_engine.graph.shuffle import remove_final_shuffle
from rs_engine.graph.skip import add_in_fp32, input_skip, move_white
from rs_engine.pixels import EXACT_WHITE, DType

_BYTES = ir.DataType.UINT8


def with_pixel_edges(
    wrapped: ir.Model,
    info: ModelInfo,
    dtype: DType,
    floats: ir.DataType = FLOAT,
    *,
    for_cpu: bool = False,
) -> bytes:
    """A graph that computes in `floats` and keeps the backends' contract for pixels of `dtype`."""
    pixel_type = ir.DataType.from_numpy(dtype)
    wrapped.metadata_props.clear()  # plans are keyed by these bytes
    retype(wrapped, floats)
    graph = wrapped.graph
    if for_cpu:
        if pixel_type == _BYTES and info.value_range == (0, 1) and move_white(graph):
            info = replace(info, value_range=(0, EXACT_WHITE))
        convolve_whole_levels(graph)
    skip = input_skip(graph) if pixel_type == FLOAT != floats else None
    shuffle = 1 if info.channels_last or skip else remove_final_shuffle(graph)
    exact_input = _wrap_input(graph, info, pixel_type, floats)
    if skip:
        add_in_fp32(graph, skip, exact_input)
    _wrap_output(graph, info, pixel_type, shuffle, for_cpu)
    return finished(wrapped).SerializeToString()


def _wrap_input(
    graph: ir.Graph, info: ModelInfo, pixels: ir.DataType, floats: ir.DataType
) -> ir.Value:
    """Gives the graph's old input as it is before any rounding to `floats`."""
    writer, (black, white) = Writer(graph), info.value_range
    sizes = info.fixed_size or ("height", "width")
    image = ir.val(IMAGE, pixels, ["batch" if info.batches else 1, *sizes, info.bands])
    x = writer.op("Cast", image, to=FLOAT)
    x = writer.op("Mul", x, (white - black) / (255 if pixels == _BYTES else 1))
    x = writer.op("Add", x, black) if black else x
    if planes := planes_of(info):
        x = _from_planes(writer, x, planes)
    elif not info.channels_last:
        x = writer.op("Transpose", x, perm=[0, 3, 1, 2])
    graph.inputs[0].replace_all_uses_with(writer.op("Cast", x, to=floats))
    graph.inputs[0] = image
    writer.insert_before(graph[0])
    return x


def _wrap_output(
    graph: ir.Graph, info: ModelInfo, pixels: ir.DataType, shuffle: int, for_cpu: bool
) -> None:
    writer, (black, white) = Writer(graph), info.value_range
    y = writer.op("Cast", graph.outputs[0], to=FLOAT)
    # A sum keeps any infinity or NaN that the clamp would hide. With a Cast of its own, behind an
    # Abs, TensorRT keeps no FP32 copy of the output for it.
    sizes = y if for_cpu else writer.op("Cast", writer.op("Abs", graph.outputs[0]), to=FLOAT)
    status = writer.op("ReduceSum", sizes, keepdims=0)
    y = writer.op("Sub", y, black) if black else y
    if pixels == _BYTES and for_cpu:
        # One fast pass, but TensorRT allows uint8 only from a final Cast.
        y = writer.op("QuantizeLinear", y, (white - black) / 255)
    else:
        full = 255 if pixels == _BYTES else 1
        y = writer.op("Clip", writer.op("Mul", y, full / (white - black)), 0, full)
        y = writer.op("Round", y) if pixels == _BYTES else y
    if planes := planes_of(info):
        y = _to_planes(writer, y, shuffle, planes)
    elif shuffle > 1:
        y = _shuffled(writer, y, shuffle)
    elif not info.channels_last:
        y = writer.op("Transpose", y, perm=[0, 2, 3, 1])
    result = writer.op("Cast", y, to=pixels)
    result.name, result.dtype = RESULT, pixels
    status.name, status.dtype = STATUS, FLOAT
    writer.insert_after(graph[-1])
    graph.outputs[0] = result
    graph.outputs.append(status)


def _shuffled(writer: Writer, blocks: ir.Value, factor: int) -> ir.Value:
    """From channels-first blocks to channels-last pixels, in one pass."""
    reshape = partial(_reshaped, writer, writer.op("Shape", blocks))
    rows = reshape(blocks, [0, 0, 0, 2, 3], [1, 0, 0, 1, 1], [0, factor, -1, 0, 0])
    pixels = writer.op("Transpose", rows, perm=[0, 3, 1, 4, 2])
    return reshape(pixels, [0, 2, 3, 0], [1, factor, factor, 0], [0, 0, 0, -1])


def _from_planes(writer: Writer, image: ir.Value, planes: list[slice]) -> ir.Value:
    """From each tile's planes, one after another, to channels-first."""
    reshape, pieces = partial(_reshaped, writer, writer.op("Shape", image)), []
    runs = reshape(image, [0, 3, 1, 2], [1] * 4, [0] * 4)
    for bands in planes:
        ends = (writer.constant([n], np.int64) for n in (bands.start, bands.stop, 1))
        count = bands.stop - bands.start
        plane = reshape(
            writer.op("Slice", runs, *ends), [0, 1, 2, 0], [1, 1, 1, 0], [0, 0, 0, count]
        )
        pieces.append(writer.op("Transpose", plane, perm=[0, 3, 1, 2]))
    return writer.concatenate(pieces)


def _to_planes(writer: Writer, blocks: ir.Value, factor: int, planes: list[slice]) -> ir.Value:
    """From channels-first blocks to each tile's planes, in the shape of interleaved pixels."""
    reshape, pieces = partial(_reshaped, writer, writer.op("Shape", blocks)), []
    total = planes[-1].stop
    for bands in planes:
        channels = np.arange(factor**2 * total).reshape(-1, total)[:, bands].ravel()
        own = writer.op("Gather", blocks, writer.constant(channels, np.int64), axis=1)
        pieces.append(reshape(_shuffled(writer, own, factor), [0, 0], [1, 0], [0, -1]))
    joined = writer.concatenate(pieces)
    return reshape(joined, [0, 2, 3, 0], [1, factor, factor, 0], [0, 0, 0, total])


def _reshaped(
    writer: Writer,
    sizes: ir.Value,
    value: ir.Value,
    axes: list[int],
    times: list[int],
    plus: list[int],
) -> ir.Value:
    """To `sizes[axes] * times + plus`."""
    for kind, operand in (("Gather", axes), ("Mul", times), ("Add", plus)):
        sizes = writer.op(kind, sizes, writer.constant(operand, np.int64))
    return writer.op("Reshape", value, sizes)
