"""Rescales channels inside the weights, so that one scale a tensor is as good as one a channel.

A positive factor on a channel passes through leaky activations, resizing and concatenation, so
the layer that writes the channel can apply it and the layers that read it can undo it.
"""

from collections import Counter
from collections.abc import Hashable
from itertools import count
from typing import Generic, TypeVar

import numpy as np
import onnx_ir as ir

from rs_calib.layers import Layer
from rs_calib.statistics import Statistics
from rs_engine.graph.nodes import constant_of, options_of
from rs_engine.pictures.filters import summing_to_zero
from rs_engine.pixels import Pixels

_PASSING = {"Relu", "LeakyRelu", "PRelu", "Mul", "Div", "Resize", "MaxPool", "AveragePool"}
_PINNED = 0  # the class of channels that reach something else, and so cannot be rescaled
_QUIETEST = 1e-2  # a channel that is silent in calibration may not be in use

Item = TypeVar("Item", bound=Hashable)


class _Classes(Generic[Item]):
    """Disjoint sets."""

    def __init__(self) -> None:
        self._parents: dict[Item, Item] = {}

    def find(self, item: Item) -> Item:
        while (parent := self._parents.get(item, item)) != item:
            self._parents[item] = self._parents.get(parent, parent)
            item = parent
        return item

    def join(self, first: Item, second: Item) -> None:
        self._parents[self.find(first)] = self.find(second)


class Equalisation:
    """A rescaling of channels: any tensor's `factors`, and each quantised one's `reach`."""

    def __init__(
        self, graph: ir.Graph, layers: list[Layer], quantised: list[Layer], statistics: Statistics
    ) -> None:
        self._channels = _trace(graph, layers)
        self._factors = {_PINNED: 1.0}
        ranges: dict[ir.Value, Pixels] = {}
        groups: _Classes[ir.Value] = _Classes()
        for layer in quantised:
            for piece in layer.pieces:
                measured = statistics.ranges(piece)
                ranges[piece] = np.maximum(measured, _QUIETEST * (np.median(measured) or 1))
                self._channels.setdefault(piece, [_PINNED] * len(measured))
                # Unequal scales across a Concat would cost a requantisation.
                groups.join(piece, layer.pieces[0])
        channels = [
            (groups.find(piece), channel, float(size))
            for piece, sizes in ranges.items()
            for channel, size in zip(self._channels[piece], sizes, strict=True)
        ]
        # A residual stream's channels are quantised many times, so they suit their largest use.
        uses = Counter(channel for _, channel, _ in channels)
        bound = [entry for entry in channels if entry[1] == _PINNED or uses[entry[1]] > 1]
        for _, channel, size in bound:
            if channel != _PINNED:
                self._factors[channel] = min(self._factors.get(channel, np.inf), 1 / size)
        reaches: dict[ir.Value, float] = {}
        for group, channel, size in bound:
            reaches[group] = max(reaches.get(group, 0), size * self._factors[channel])
        # The others stretch to fill whatever range their tensor then has.
        for group, channel, size in channels:
            self._factors.setdefault(channel, reaches.setdefault(group, 1.0) / size)
        self.reach = {piece: reaches[groups.find(piece)] for piece in ranges}

    def factors(self, value: ir.Value | None, channels: int) -> Pixels:
        classes = self._channels.get(value, [_PINNED] * channels)
        return np.array([self._factors.get(channel, 1.0) for channel in classes], np.float32)

    def apply(self, layer: Layer) -> Pixels:
        """Rescales a layer's weights, and gives the factors on its inputs."""
        weight, node = layer.weight, layer.node
        incoming = self.factors(node.inputs[0], weight.shape[1])
        outgoing = self.factors(node.outputs[0], len(weight))
        scaled = weight * (outgoing[:, None] / incoming)[..., None, None]
        is_centred = not weight.sum((2, 3), dtype=float).any()
        layer.assign(summing_to_zero(scaled) if is_centred else scaled, layer.bias * outgoing)
        return incoming


def _trace(graph: ir.Graph, layers: list[Layer]) -> dict[ir.Value | None, list[int]]:
    """Gives each channel of each tensor a class. The channels of a class must scale together."""
    widths = {layer.node: len(layer.weight) for layer in layers}
    classes: _Classes[int] = _Classes()
    channels: dict[ir.Value | None, list[int]] = {}
    numbers = count(_PINNED + 1)

    def pin(value: ir.Value | None) -> None:
        for channel in channels.get(value, []):
            classes.join(channel, _PINNED)

    for node in graph:
        traced = [channels[value] for value in node.inputs if value in channels]
        whole, output = len(traced) == len(node.inputs), node.outputs[0]
        if node in widths:
            channels[output] = [next(numbers) for _ in range(widths[node])]
        elif node.op_type == "Concat" and whole and options_of(node)["axis"] in (1, -3):
            channels[output] = [channel for part in traced for channel in part]
        elif node.op_type in ("Add", "Sub") and whole and len(traced[0]) == len(traced[1]):
            for first, second in zip(*traced, strict=True):
                classes.join(first, second)
            channels[output] = traced[0]
        elif len(traced) == 1 and _passes_factors(node, channels):
            channels[output] = traced[0]
        elif node.op_type != "Shape":
            for value in node.inputs:
                pin(value)
    pin(graph.outputs[0])
    pinned = classes.find(_PINNED)
    return {
        value: [_PINNED if (root := classes.find(number)) == pinned else root for number in found]
        for value, found in channels.items()
    }


def _passes_factors(node: ir.Node, traced: dict[ir.Value | None, list[int]]) -> bool:
    if node.op_type in ("Mul", "Div"):
        # Only by a single number: a larger operand could broadcast to more channels.
        other = (
            node.inputs[1] if node.inputs[0] in traced or node.op_type == "Div" else node.inputs[0]
        )
        return (factor := constant_of(other)) is not None and factor.size == 1
    return node.op_type in _PASSING and node.inputs[0] in traced
