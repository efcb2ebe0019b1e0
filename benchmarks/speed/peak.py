"""The arithmetic in a model, and the most that this device is measured to do."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from math import prod
from statistics import median

import numpy as np
import onnx_ir as ir

from rs_bench.speed.rivals.graphs import as_input
from rs_bench.speed.rivals.tensorrt import plain_tensorrt
from rs_bench.speed.timing import Timer, steady_state, wall_clock
from rs_engine.backends.cpu import cpu_library
from rs_engine.config import Precision
from rs_engine.cuda.context import Device
from rs_engine.errors import BackendError
from rs_engine.graph.editing import finished
from rs_engine.graph.footprint import with_sizes
from rs_engine.graph.info import ModelInfo
from rs_engine.graph.nodes import Writer
from rs_engine.graph.precision import FLOAT
from rs_engine.models.model import Model
from rs_engine.system.libraries import installed

_LAYERS, _SIDE = 4, 64
_CHANNELS = {False: 256, True: 1024}  # by whether it is a GPU


def operations_per_pixel(model: Model) -> float | None:
    """The model's arithmetic in convolutions, or None if only running would reveal it."""
    graph, pixels = with_sizes(model.proto, model.info)
    total = 0
    for node in [node for node in graph if node.op_type in ("Conv", "ConvTranspose")]:
        each = node.outputs[0] if node.op_type == "Conv" else node.inputs[0]
        tensor, weight = (value and value.shape for value in (each, node.inputs[1]))
        if not (tensor and weight and tensor.is_static() and weight.is_static()):
            return None
        total += 2 * prod(tensor.numpy()) * prod(weight.numpy()[1:])
    return total / pixels


@cache
def peak(gpu: Device | None, precision: Precision, seconds: float) -> float:
    """Operations a second, from the vendor's own library on work that suits it."""
    with _trial(gpu, precision) as (timer, operations):
        return operations / median(steady_state(timer, seconds))


@contextmanager
def _trial(gpu: Device | None, precision: Precision) -> Iterator[tuple[Timer, int]]:
    if gpu and installed("torch"):
        from rs_bench.speed.rivals.pytorch import matrix_product

        yield matrix_product(gpu, precision)
        return
    if gpu and precision == "fp32":
        raise BackendError("it needs torch")
    channels = _CHANNELS[gpu is not None]
    model, operations = _wide_layers(channels, precision), 18 * _LAYERS * (channels * _SIDE) ** 2
    frame = np.random.default_rng(0).integers(256, size=(_SIDE, _SIDE, channels), dtype=np.uint8)
    if gpu:
        with plain_tensorrt(model, gpu, frame) as ready:
            yield ready.single, operations
        return
    graph = cpu_library()(model.proto.SerializeToString(), bf16=precision == "bf16")
    image = as_input(frame, FLOAT)
    yield wall_clock(lambda: graph.run(image)), operations


def _wide_layers(channels: int, precision: Precision) -> Model:
    x = image = ir.val("image", FLOAT, [1, channels, _SIDE, _SIDE])
    graph = ir.Graph([image], [], nodes=[], opset_imports={"": 19}, name="wide")
    writer, random = Writer(graph), np.random.default_rng(0)

    def rounded(value: ir.Value, scale: float) -> ir.Value:
        if precision != "int8":
            return value
        terms = (writer.constant(scale, np.float32), writer.constant(0, np.int8))
        return writer.op("DequantizeLinear", writer.op("QuantizeLinear", value, *terms), *terms)

    spread = (9 * channels) ** -0.5
    for _ in range(_LAYERS):
        weight = writer.constant(random.normal(0, spread, (channels, channels, 3, 3)), np.float32)
        x = writer.op("Conv", rounded(x, 1 / 40), rounded(weight, spread / 40), pads=[1] * 4)
    writer.append()
    x.dtype, x.shape = FLOAT, image.shape
    graph.outputs.append(x)
    return Model(finished(ir.Model(graph, ir_version=9)), ModelInfo(1, channels, channels, 0, 0))
