"""Makes an RGB upscaler take and give 4:2:0 video, with the colour conversion as convolutions."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from rs_engine.graph.info import ModelInfo
from rs_engine.graph.nodes import Writer
from rs_engine.graph.planar import BANDS
from rs_engine.graph.shuffle import final_shuffle, remove_final_shuffle
from rs_engine.pixels import EXACT_WHITE, Pixels

# The shares of red and of blue in luma.
_LUMA = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
# For each of a square's two rows or columns: the weights of the chroma before, here and after.
_BETWEEN = np.array([[0.25, 0.75, 0], [0, 0.75, 0.25]])
_COSITED = np.array([[0, 1, 0], [0, 0.5, 0.5]])
_BF16_BITS = 8


@dataclass(frozen=True)
class YuvFormat:
    """How a 4:2:0 frame holds its colours."""

    pixel_format: str
    matrix: str
    full_range: bool
    chroma_location: str

    @property
    def from_rgb(self) -> tuple[Pixels, Pixels]:
        """The matrix and offset that give Y, U and V, from 0 to EXACT_WHITE, from RGB in [0, 1]."""
        red, blue = _LUMA[self.matrix]
        luma = np.array([red, 1 - red - blue, blue])
        rows = [luma, (np.eye(3)[2] - luma) / (2 - 2 * blue), (np.eye(3)[0] - luma) / (2 - 2 * red)]
        spans, black = ((255, 255, 255), 0) if self.full_range else ((219, 224, 224), 16)
        level = EXACT_WHITE / 255
        return level * np.array(spans)[:, None] * rows, level * np.array([black, 128, 128])


def convert_colours(info: ModelInfo, yuv: YuvFormat, model: ir.Model) -> None:
    """The graph then works at half size on six bands from 0 to EXACT_WHITE, channels first."""
    graph = model.graph
    _encode(graph, info, yuv)
    _decode(graph, info, yuv)
    graph.name = f"{graph.name} in {yuv.pixel_format}"  # verdicts are cached by the graph's digest
    for node in graph:
        for value in node.outputs:
            value.shape = None


def _decode(graph: ir.Graph, info: ModelInfo, yuv: YuvFormat) -> None:
    """Chroma is interpolated linearly, and colours outside the gamut are clipped."""
    matrix, offset = yuv.from_rgb
    to_rgb, (black, white) = np.linalg.inv(matrix), info.value_range
    across = _COSITED if yuv.chroma_location == "left" else _BETWEEN
    weight: Pixels = np.zeros((2, 2, 3, BANDS, 3, 3))
    for y, x in np.ndindex(2, 2):
        weight[y, x, :, 2 * y + x, 1, 1] = to_rgb[:, 0]
        weight[y, x, :, 4:] = to_rgb[:, 1:, None, None] * np.outer(_BETWEEN[y], across[x])
    weight, bias = weight.reshape(12, BANDS, 3, 3), np.tile(-to_rgb @ offset, 4)

    old, writer = graph.inputs[0], _Typed(graph)
    sides = [side // 2 for side in info.fixed_size] if info.fixed_size else ["height", "width"]
    new = ir.val("yuv", old.dtype, ["batch" if info.batches else 1, BANDS, *sides])
    weight, bias = weight * (white - black), bias * (white - black) + black
    # The bias's low bits are the weights of a third copy, which is clipped to ones.
    ones, rest = writer.op("Clip", new, *writer.floats(1, 1)), np.zeros_like(weight)
    rest[:, 0, 1, 1] = bias - _in_bf16(bias)
    edges = writer.constant([0, 0, 1, 1] * 2, np.int64)
    x = writer.op("Pad", writer.concatenate([new, new, ones]), edges, mode="edge")
    x = writer.op("Conv", x, *writer.floats(np.hstack([_split(weight), rest]), _in_bf16(bias)))
    x = writer.op("Clip", x, *writer.floats(black, white))
    x = writer.op("DepthToSpace", x, blocksize=2, mode="DCR")
    x = writer.op("Transpose", x, perm=[0, 2, 3, 1]) if info.channels_last else x
    x.type = old.type
    old.replace_all_uses_with(x)
    graph.inputs[0] = new
    writer.insert_before(graph[0])


def _encode(graph: ir.Graph, info: ModelInfo, yuv: YuvFormat) -> None:
    """Before a final pixel shuffle where there is one, so that no large RGB picture is made."""
    (matrix, offset), (black, white) = yuv.from_rgb, info.value_range
    matrix = matrix / (white - black)
    bias = (offset - matrix.sum(axis=1) * black)[[0, 0, 0, 0, 1, 2]]
    weight = np.zeros((BANDS, 2, 2, 3))
    for y, x in np.ndindex(2, 2):
        weight[2 * y + x, y, x] = matrix[0]
        # The input's chroma was no finer than the output's is, so this needs no low-pass filter.
        weight[4:, y, x] = matrix[1:] * ((1 - x) / 2 if yuv.chroma_location == "left" else 1 / 4)

    ending = None if info.channels_last else final_shuffle(graph)
    side = remove_final_shuffle(graph) // 2 if ending and ending.factor % 2 == 0 else 0
    writer, rgb = _Typed(graph), graph.outputs[0]
    if info.channels_last:
        rgb = writer.op("Transpose", rgb, perm=[0, 3, 1, 2])
    # The unclipped copy, with its tiny weights, takes infinity and NaN on to the status check.
    rgb = writer.concatenate([writer.op("Clip", rgb, *writer.floats(black, white)), rgb])
    if side:
        each = np.einsum("Rr,Qq,oyxc->RQoryqxc", np.eye(side), np.eye(side), weight)
        constants = _split(each.reshape(side**2 * BANDS, -1, 1, 1)), np.tile(bias, side**2)
        result = writer.op("Conv", rgb, *writer.floats(*constants))
        if side > 1:
            result = writer.op("DepthToSpace", result, blocksize=side, mode="DCR")
    else:
        constants = _split(weight.transpose(0, 3, 1, 2)), bias
        result = writer.op("Conv", rgb, *writer.floats(*constants), strides=[2, 2])
    result.type = graph.inputs[0].type
    writer.append()
    graph.outputs[0] = result


class _Typed(Writer):
    """A writer whose constants can take the float type of the graph's input."""

    def floats(self, *arrays: Pixels | float) -> list[ir.Value]:
        dtype = (self._graph.inputs[0].dtype or ir.DataType.FLOAT).numpy()
        return [self.constant(np.array(array, order="C"), dtype) for array in arrays]


def _split(weight: Pixels) -> Pixels:
    """For two copies of a tensor: the weights' high bits, and the rest.

    Weights rounded to BF16 would tint the whole picture by a level.
    """
    return np.hstack([_in_bf16(weight), weight - _in_bf16(weight)])


def _in_bf16(values: Pixels) -> Pixels:
    mantissa, exponent = np.frexp(values)
    return np.asarray(np.ldexp(np.rint(np.ldexp(mantissa, _BF16_BITS)), exponent - _BF16_BITS))
