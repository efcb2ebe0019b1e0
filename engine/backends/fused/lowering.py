"""Reads an ONNX graph into a Network, or says which node it cannot cover."""

from typing import Any

import numpy as np
import onnx_ir as ir

from rs_engine.backends.fused.expressions import Builder, Tensor
from rs_engine.backends.fused.network import PLANE_WIDTHS, Floats, Network
from rs_engine.errors import BackendError
from rs_engine.graph.nodes import constant_of, options_of, repeat_factor
from rs_engine.model import Model


def lower(model: Model) -> Network:
    info = model.info
    if info.channels_last or info.value_range != (0, 1):
        raise BackendError("its input is not channels-first in [0, 1]")
    if max(info.bands, info.output_bands) > PLANE_WIDTHS[-1]:
        raise BackendError(f"it has more than {PLANE_WIDTHS[-1]} bands")
    return _Lowering(model.editable().graph, info.bands).run()


class _Lowering:
    def __init__(self, graph: ir.Graph, bands: int) -> None:
        self._graph = graph
        self._builder = Builder(bands)
        self._tensors: dict[ir.Value | None, Tensor] = {graph.inputs[0]: self._builder.image}

    def run(self) -> Network:
        for node in self._graph:
            if node.op_type == "Constant":
                continue
            tensor, (output, *_) = self._apply(node), node.outputs
            self._tensors[output] = (
                self._builder.store(tensor) if len(output.uses()) > 1 else tensor
            )
        return self._builder.finish(self._tensors[self._graph.outputs[0]])

    def _apply(self, node: ir.Node) -> Tensor:
        builder = self._builder
        options = options_of(node)
        tensors = [self._tensors[value] for value in node.inputs if value in self._tensors]
        others = [_constant(v) for v in node.inputs if v is not None and v not in self._tensors]
        match node.op_type if node.domain == "" else None, tensors, others:
            case "Conv", [x], [weight, *bias] if _is_plain_conv(weight, options):
                margin = (3 - weight.shape[-1]) // 2
                weight = np.pad(weight, [(0, 0), (0, 0), (margin, margin), (margin, margin)])
                zeros = np.zeros(len(weight), np.float32)
                return builder.convolve(x, weight, bias[0] if bias else zeros)
            case "Relu", [x], []:
                return builder.activate(x, np.zeros(1, np.float32))
            case "LeakyRelu", [x], []:
                return builder.activate(x, np.full(1, options.get("alpha", 0.01), np.float32))
            case "PRelu", [x], [slope] if slope.size == 1 or slope.shape[-3:] == (x.channels, 1, 1):
                return builder.activate(x, slope.ravel())
            case "Mul", [x], [gain] if gain.size == 1:
                return builder.multiply(x, gain.item())
            case "Add", [left, right], []:
                return builder.add(left, right)
            case "Concat", _, [] if options["axis"] in (1, -3):
                return builder.concatenate(tensors)
            case "Resize", [x], _ if factor := repeat_factor(node):
                return builder.enlarge(x, factor)
            case "DepthToSpace", [x], []:
                return builder.shuffle(x, options["blocksize"], options.get("mode", "DCR"))
            case "Cast", [x], [] if options["to"] in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
                return x
            case "Clip", [x], [low, high] if low == 0 and high == 1 and not node.outputs[0].uses():
                return x  # the output is clamped anyway
        raise BackendError(f"it has no kernel for the {node.op_type} node {node.name!r}")


def _constant(value: ir.Value) -> Floats:
    array = constant_of(value)
    if array is None:
        raise BackendError(f"{value.name!r} is neither an image nor a constant")
    return array.astype(np.float32, copy=False)


def _is_plain_conv(weight: Floats, options: dict[str, Any]) -> bool:
    """3x3 or 1x1, keeping the size."""
    same = options.get("auto_pad", "").startswith("SAME")
    return (
        weight.shape[2:] in ((3, 3), (1, 1))
        and (same or set(options.get("pads", [0])) == {weight.shape[-1] // 2})
        and {*options.get("strides", []), *options.get("dilations", []), options.get("group", 1)}
        == {1}
    )
