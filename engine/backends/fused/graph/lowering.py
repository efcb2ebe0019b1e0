"""Reads an ONNX graph into a Network, or says which node it cannot cover."""

import numpy as np
import onnx_ir as ir

from rs_engine.backends.fused.graph import windows
from rs_engine.backends.fused.graph.band_order import fold_band_order
from rs_engine.backends.fused.graph.expressions import Builder, Stored, Tensor
from rs_engine.backends.fused.graph.network import PLANE_WIDTHS, Floats, Network
from rs_engine.errors import BackendError
from rs_engine.graph.nodes import constant_of, options_of, repeat_factor
from rs_engine.graph.planar import planes_of
from rs_engine.graph.precision import QUANTISING
from rs_engine.models.model import Model
from rs_engine.pixels import EXACT_WHITE


def lower(model: Model) -> Network:
    info = model.info
    if info.channels_last or info.value_range != (0, EXACT_WHITE if planes_of(info) else 1):
        raise BackendError("its input is not channels-first in [0, 1]")
    if max(info.bands, info.output_bands) > PLANE_WIDTHS[-1]:
        raise BackendError(f"it has more than {PLANE_WIDTHS[-1]} bands")
    graph = model.editable().graph
    fold_band_order(graph)
    network = _Lowering(graph, info.bands).run(planes_of(info))
    if info.size_multiple % network.grain:
        raise BackendError(f"its strides need sizes that are multiples of {network.grain}")
    return network


class _Lowering:
    def __init__(self, graph: ir.Graph, bands: int) -> None:
        self._graph = graph
        self._builder = Builder(bands)
        self._tensors: dict[ir.Value | None, Tensor] = {graph.inputs[0]: self._builder.image}
        self._folded: dict[ir.Value | None, Floats] = {}
        self._quanta: dict[ir.Value | None, Floats] = {}

    def run(self, planar: list[slice]) -> Network:
        for node in self._graph:
            if node.op_type == "Constant":
                continue
            if node.op_type in QUANTISING and node.inputs[0] not in self._tensors:
                self._quantise_weights(node)
                continue
            tensor, (output, *_) = self._apply(node), node.outputs
            self._tensors[output] = (
                self._builder.store(tensor) if len(output.uses()) > 1 else tensor
            )
        result = self._tensors[self._graph.outputs[0]]
        return (
            self._builder.finish_planar(result, planar) if planar else self._builder.finish(result)
        )

    def _apply(self, node: ir.Node) -> Tensor:
        builder = self._builder
        options = options_of(node)
        tensors = [self._tensors[value] for value in node.inputs if value in self._tensors]
        others = [
            self._constant(v) for v in node.inputs if v is not None and v not in self._tensors
        ]
        match node.op_type if node.domain == "" else None, tensors, others:
            case "Pad", [x], _ if windows.pads_convolutions(node):
                return x
            case "Conv", [x], [weight, *bias] if window := windows.of(node, weight.shape[2:]):
                weight = windows.centred(weight, window, options.get("group", 1))
                quanta = self._quanta.get(node.inputs[1])
                return builder.convolve(
                    x, weight, _bias(bias, len(weight)), quanta, window.stride, window.repeats_edges
                )
            case "ConvTranspose", [x], [weight, *bias] if window := windows.of(
                node, weight.shape[2:]
            ):
                biases = np.tile(_bias(bias, weight.shape[1]), window.stride**2)
                phases = builder.convolve(x, windows.as_phases(weight, window), biases)
                return builder.shuffle(phases, window.stride, "DCR")
            case "MaxPool", [x], [] if window := windows.of(node, options["kernel_shape"]):
                return builder.pool(x, window.size, window.stride, window.padding)
            case "QuantizeLinear", [x], [scale, _] if scale.size == 1 and _is_symmetric(node):
                return builder.quantise(x, scale.item())
            case "DequantizeLinear", [x], [scale, _] if isinstance(x, Stored) and x.quantum:
                return builder.multiply(x, scale.item() / (x.quantum * abs(x.gain)))
            case "Relu", [x], []:
                return builder.activate(x, np.zeros(1, np.float32))
            case "Abs", [x], []:
                return builder.activate(x, np.full(1, -1, np.float32))
            case "LeakyRelu", [x], []:
                return builder.activate(x, np.full(1, options.get("alpha", 0.01), np.float32))
            case "PRelu", [x], [slope] if slope.size == 1 or slope.shape[-3:] == (x.channels, 1, 1):
                return builder.activate(x, slope.ravel())
            case "Mul", [x], [gain] if gain.size == 1:
                return builder.multiply(x, gain.item())
            case "Add", [x], [amount] if amount.size == 1:
                return builder.shift(x, amount.item())
            case ("Mul" | "Div") as operation, [_, _], []:
                return builder.pointwise(operation, tensors)
            case ("Log" | "Sqrt" | "Sigmoid" | "Tanh") as operation, [_], []:
                return builder.pointwise(operation, tensors)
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
            case "Min", [_], [high] if high.size == 1:
                return builder.pointwise("Clip", tensors, (-np.inf, high.item()))
            case "Max", [_], [low] if low.size == 1:
                return builder.pointwise("Clip", tensors, (low.item(), np.inf))
            case "Clip", [_], _ if node.inputs[0] in self._tensors:
                ends = zip([*node.inputs[1:], None, None], (-np.inf, np.inf), strict=False)
                least, most = (far if v is None else self._constant(v).item() for v, far in ends)
                return builder.pointwise("Clip", tensors, (least, most))
        raise BackendError(f"it has no kernel for the {node.op_type} node {node.name!r}")

    def _quantise_weights(self, node: ir.Node) -> None:
        values, scale = self._constant(node.inputs[0]), self._constant(node.inputs[1])
        if not _is_symmetric(node) or (scale.size > 1 and options_of(node).get("axis") != 0):
            raise BackendError(f"{node.name!r} is not symmetric INT8 for each output channel")
        quanta = np.broadcast_to(scale, len(values))
        spread = quanta.reshape(-1, *[1] * (values.ndim - 1))
        if node.op_type == "QuantizeLinear":
            self._folded[node.outputs[0]] = np.rint(values / spread).clip(-128, 127)
        else:
            self._folded[node.outputs[0]], self._quanta[node.outputs[0]] = values * spread, quanta

    def _constant(self, value: ir.Value | None) -> Floats:
        array = self._folded[value] if value in self._folded else constant_of(value)
        if array is None:
            raise BackendError(f"{value and value.name!r} is neither an image nor a constant")
        return array.astype(np.float32, copy=False)


def _is_symmetric(node: ir.Node) -> bool:
    zero = constant_of([*node.inputs, None][2])
    return zero is not None and zero.dtype == np.int8 and not zero.any()


def _bias(given: list[Floats], channels: int) -> Floats:
    return given[0] if given else np.zeros(channels, np.float32)
