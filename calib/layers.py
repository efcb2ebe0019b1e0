"""The convolutions of a graph, and which of them are worth running in INT8."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from rs_engine.graph.nodes import add_constant, concatenated, constant_of, options_of
from rs_engine.pixels import Pixels

_FEWEST_CHANNELS = 8
_MINOR_SHARE = 0.2  # of the arithmetic


@dataclass(frozen=True, eq=False)
class Layer:
    """A plain 2-D convolution with constant weights. Its input is `pieces`, concatenated."""

    node: ir.Node
    pieces: tuple[ir.Value, ...]

    @property
    def name(self) -> str:
        return str(self.node.name)

    @property
    def weight(self) -> Pixels:
        weight = constant_of(self.node.inputs[1])
        assert weight is not None
        return weight

    @property
    def bias(self) -> Pixels:
        bias = constant_of([*self.node.inputs, None][2])
        return np.zeros(len(self.weight), np.float32) if bias is None else bias

    @property
    def has_bias(self) -> bool:
        return [*self.node.inputs, None][2] is not None

    def assign(self, weight: Pixels, bias: Pixels) -> None:
        """Replaces the weights. A layer with no bias is given none."""
        graph = self.node.graph
        assert graph is not None
        for i, array in enumerate((weight, bias)[: 1 + self.has_bias], start=1):
            old = self.node.inputs[i]
            self.node.replace_input_with(i, add_constant(graph, array))
            if old is not None and old.is_initializer() and not old.uses():
                del graph.initializers[str(old.name)]


def find_layers(graph: ir.Graph) -> list[Layer]:
    layers = []
    for node in graph:
        if node.op_type != "Conv" or options_of(node).get("group", 1) != 1:
            continue
        arrays = [constant_of(value) for value in node.inputs[1:] if value is not None]
        if [None if array is None else array.ndim for array in arrays] in ([4], [4, 1]):
            layers.append(Layer(node, concatenated(node.inputs[0])))
    return layers


def fold_residual_factors(layers: list[Layer]) -> None:
    """A constant factor between a convolution and its residual sum would keep them from fusing."""
    for layer in layers:
        output = layer.node.outputs[0]
        if len(output.uses()) != 1 or output.is_graph_output():
            continue
        ((reader, position),) = output.uses()
        factor = constant_of(reader.inputs[1 - position]) if reader.op_type == "Mul" else None
        if factor is not None and factor.size == 1 and not reader.outputs[0].is_graph_output():
            layer.assign(layer.weight * factor.item(), layer.bias * factor.item())
            reader.outputs[0].replace_all_uses_with(output)
            assert reader.graph is not None
            reader.graph.remove(reader, safe=True)


def candidates(layers: list[Layer]) -> list[Layer]:
    """The layers to quantise: all but the picture's first and last, whose errors show most."""
    feeds_a_layer: set[ir.Node] = set()
    for node in reversed(layers[0].node.graph or []) if layers else []:
        if any(
            s in feeds_a_layer or s.op_type in ("Conv", "ConvTranspose") for s in node.successors()
        ):
            feeds_a_layer.add(node)
    return [
        layer
        for layer in layers
        if layer.node in feeds_a_layer and min(layer.weight.shape[:2]) >= _FEWEST_CHANNELS
    ]


def without_minor_tail(
    layers: list[Layer], areas: dict[ir.Value, int], tile_area: int
) -> list[Layer]:
    """The layers, less those at the enlarged size if they cost little: they draw the picture."""
    work = {layer: layer.weight.size * areas[layer.pieces[0]] for layer in layers}
    tail = {layer for layer in layers if areas[layer.pieces[0]] > tile_area}
    is_minor = sum(work[layer] for layer in tail) < _MINOR_SHARE * sum(work.values())
    return [layer for layer in layers if not (is_minor and layer in tail)]
