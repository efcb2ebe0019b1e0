"""Calibrates a float model once, then writes Q/DQ graphs with any of its layers in INT8."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial

import numpy as np
import onnx_ir as ir
from onnx import version_converter
from onnx_ir.passes.common import NameFixPass

from rs_calib import layers as graph_layers
from rs_calib.equalisation import Equalisation
from rs_calib.rounding import Rounded, round_weights, scale_for
from rs_calib.statistics import gather
from rs_engine.errors import ModelError, reported_as
from rs_engine.graph.editing import editable, finished
from rs_engine.graph.nodes import Writer
from rs_engine.graph.precision import FLOAT, HALF, retype
from rs_engine.models.model import Model
from rs_engine.pipeline.pipeline import Progress
from rs_engine.pixels import Pixels

_OPSET, _IR_VERSION = 19, 9  # the first with FP16 scales


class Quantiser:
    def __init__(self, model: Model, tiles: list[Pixels], progress: Progress) -> None:
        working = _prepared(model)
        layers = graph_layers.find_layers(working.graph)
        graph_layers.fold_residual_factors(layers)
        chosen = graph_layers.candidates(layers)
        if not chosen:
            raise ModelError("the model has no inner convolutions to run in INT8: use fp16")
        statistics = gather(working, model.info, chosen, tiles, progress)
        chosen = graph_layers.without_minor_tail(chosen, statistics.areas, tiles[0][..., 0].size)

        equalisation = Equalisation(working.graph, layers, chosen, statistics)
        incoming = {layer: equalisation.apply(layer) for layer in layers}
        self._rounded: dict[str, tuple[Rounded, float]] = {}
        for layer in chosen:
            scale, moments = (
                float(scale_for(equalisation.reach[layer.pieces[0]])),
                statistics.moments(layer),
            )
            if moments is not None:
                factors = np.append(incoming[layer].repeat(layer.weight[0, 0].size), 1)
                moments = moments * np.outer(factors, factors)
            self._rounded[layer.name] = (
                round_weights(layer.weight, layer.bias, moments, scale, free_bias=layer.has_bias),
                scale,
            )
        low, high = np.mean([(tile.min(), tile.max()) for tile in tiles], axis=0)
        info = replace(model.info, calibrated_levels=(round(low), round(high)))
        self._equalised = Model(finished(working), info)
        self.layers = list(self._rounded)

    def write(self, int8_layers: Collection[str]) -> Model:
        """The other layers, the biases and every residual sum are FP16."""
        return self._equalised.changed(partial(self._insert, set(int8_layers)))

    def _insert(self, int8_layers: set[str], model: ir.Model) -> None:
        @cache
        def quantised(piece: ir.Value, scale: float) -> ir.Value:
            return _quantised(writer, piece, np.float32(scale))

        for layer in graph_layers.find_layers(model.graph):
            if layer.name not in int8_layers:
                continue
            (weight, bias, scales), scale = self._rounded[layer.name]
            layer.assign(weight, bias)
            writer, node = Writer(model.graph), layer.node
            pieces = [quantised(piece, scale) for piece in layer.pieces]
            node.replace_input_with(0, writer.concatenate(pieces))
            node.replace_input_with(1, _quantised(writer, node.inputs[1], scales, axis=0))
            writer.insert_before(node)
        retype(model, HALF)


def _quantised(
    writer: Writer, value: ir.Value | None, scale: Pixels | np.float32, **axis: int
) -> ir.Value:
    """Symmetric, with an explicit INT8 zero point, as TensorRT asks."""
    step = writer.constant(scale, np.float32)
    zero = writer.constant(np.zeros_like(scale), np.int8)
    levels = writer.op("QuantizeLinear", value, step, zero, **axis)
    return writer.op("DequantizeLinear", levels, step, zero, **axis)


def _prepared(model: Model) -> ir.Model:
    """The model in FP32, with a name for everything and an opset that has FP16 scales."""
    proto = model.proto
    if model.editable().opset_imports[""] < _OPSET:
        with reported_as(ModelError, f"the model cannot be brought to opset {_OPSET}"):
            proto = version_converter.convert_version(proto, _OPSET)
    working = editable(proto)
    working.ir_version = max(working.ir_version, _IR_VERSION)
    retype(working, FLOAT)
    return NameFixPass()(working).model
