"""Small ONNX upscalers, as a third party would write them, and a reference to run them."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from rs_calib.quantiser import Quantiser
from rs_engine.backends.onnxruntime import CPU_PROVIDER, open_session
from rs_engine.pictures.patterns import as_bytes, texture
from rs_engine.selection.loading import load_model


def picture(height, width, bands=3, seed=1):
    return as_bytes(texture(height, width, bands, seed))


def deep_picture(height, width):
    return np.random.default_rng(0).integers(0, 65536, (height, width, 3), np.uint16)


def reference(path, frame):
    """Plain ONNX Runtime on the whole frame, as float levels."""
    session = open_session(onnx.load(path).SerializeToString(), CPU_PROVIDER)
    image = frame.transpose(2, 0, 1)[None] / np.float32(255)
    (result,) = session.run(None, {session.get_inputs()[0].name: image})
    return 255 * result[0].transpose(1, 2, 0).clip(0, 1)


def largest_difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).max()


class Graph:
    def __init__(self, seed=0):
        self._random = np.random.default_rng(seed)
        self._nodes, self._weights = [], []

    def constant(self, value, dtype=np.float32):
        name = f"constant{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def op(self, kind, *inputs, **attributes):
        name = f"{kind}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def conv(self, x, inputs, outputs, size=3, gain=1.0, bias=0.0):
        weight = self._random.normal(0, gain / size / inputs**0.5, (outputs, inputs, size, size))
        constants = map(self.constant, (weight, self._random.normal(bias, 0.05, outputs)))
        return self.op("Conv", x, *constants, pads=[size // 2] * 4)

    def leaky(self, x):
        return self.op("LeakyRelu", x, alpha=0.2)

    def prelu(self, x, channels):
        return self.op("PRelu", x, self.constant(self._random.uniform(-0.5, 1.5, (channels, 1, 1))))

    def times(self, x, factor):
        return self.op("Mul", x, self.constant(factor))

    def nearest(self, x, factor):
        return self.op("Resize", x, "", self.constant([1, 1, factor, factor]), mode="nearest")

    def shuffle(self, x, factor, mode="CRD"):
        return self.op("DepthToSpace", x, blocksize=factor, mode=mode)

    def last(self, x, inputs, outputs=3):
        """A layer whose output stays mostly inside [0, 1], where the clamp hides nothing."""
        return self.conv(x, inputs, outputs, gain=0.2, bias=0.5)

    def save(self, path, output, shape=("n", 3, "h", "w"), opset=17):
        edges = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, s)
            for n, s in (("x", shape), (output, None))
        ]
        graph = helper.make_graph(self._nodes, "upscaler", edges[:1], edges[1:], self._weights)
        opsets = [helper.make_opsetid("", opset)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
        return path


def small(g):
    return g.shuffle(g.last("x", 3, 12), 2)


def srvgg(g):
    x = g.prelu(g.conv("x", 3, 24), 24)
    x = g.prelu(g.conv(x, 24, 64), 64)
    return g.op("Add", g.shuffle(g.conv(x, 64, 48, gain=0.1), 4), g.nearest("x", 4))


def dense(g):
    first = g.conv("x", 3, 64)
    seen = [first]
    for i in range(4):
        seen.append(g.leaky(g.conv(g.op("Concat", *seen, axis=1), 64 + 32 * i, 32)))
    x = g.op("Add", first, g.times(g.conv(g.op("Concat", *seen, axis=1), 192, 64), 0.2))
    x = g.op("Add", g.times(x, 0.5), first)
    return g.last(g.leaky(g.conv(g.nearest(x, 2), 64, 32)), 32)


def wide(g):
    """More than a plane of channels, 1x1 layers, and a shuffle in the middle."""
    first = g.op("Relu", g.conv("x", 3, 80))
    x = g.op("Add", g.leaky(g.conv(first, 80, 80, size=1)), first)
    return g.last(g.prelu(g.shuffle(g.conv(x, 80, 32), 2, mode="DCR"), 8), 8)


def awkward(g):
    """Operations with no convolution to join, at an odd scale."""
    first = g.conv("x", 3, 5)
    x = g.op("Add", first, g.times(g.leaky(g.leaky(first)), -0.5))
    x = g.op("Concat", g.times(first, 0.3), x, "x", axis=1)
    x = g.op("Add", g.conv(g.nearest(x, 3), 13, 3, gain=0.2), g.nearest("x", 3))
    return g.op("Clip", x, g.constant(0), g.constant(1))


def stacked(g):
    """Narrow layers, a residual, and a skip at an odd scale."""
    x = g.leaky(g.conv(g.prelu(g.conv(g.conv("x", 3, 32), 32, 32), 32), 32, 32))
    x = g.op("Add", x, g.conv(g.leaky(g.conv(x, 32, 32)), 32, 32))
    return g.op("Add", g.shuffle(g.conv(x, 32, 27, gain=0.1), 3), g.nearest("x", 3))


def strided(g):
    """Down by pooling and strides, and back up by transposed convolutions."""
    ups = np.random.default_rng(1).normal(0, 0.1, (2, 6, 6, 8, 8))
    x = g.op("MaxPool", g.conv("x", 3, 6, size=7), kernel_shape=[2, 2], strides=[2, 2])
    x = g.op("Conv", x, g.constant(ups[0, :, :3, :4, :4]), strides=[2, 2], pads=[1] * 4, group=2)
    x = g.op("ConvTranspose", g.op("Tanh", x), g.constant(ups[1]), strides=[4, 4], pads=[2] * 4)
    return g.last(x, 6)


def only_a_skip(g):
    """It adds no detail to its enlarged input."""
    silent = g.op("Conv", "x", g.constant(np.zeros((12, 3, 3, 3))), pads=[1] * 4)
    return g.op("Add", g.shuffle(silent, 2), g.nearest("x", 2))


def uncovered(g):
    """It ends in an operation for which the fused backend has no kernel."""
    return g.op("HardSigmoid", g.shuffle(g.conv("x", 3, 12, size=5), 2))


def overflowing(g):
    """Sound in FP32, but its features pass 65,504."""
    x = g.conv(g.conv("x", 3, 8, gain=1e3), 8, 8, gain=1e3)
    return g.shuffle(g.conv(x, 8, 12, gain=1e-7, bias=0.5), 2)


COVERED = [srvgg, dense, wide, awkward, stacked]


def write(folder, build, seed=0, **options):
    graph = Graph(seed)
    return graph.save(folder / f"{build.__name__}.onnx", build(graph), **options)


def write_int8(path, count=8):
    """A calibrated copy of a model, beside it."""
    model = load_model(path)
    quantiser = Quantiser(model, [picture(24, 24, seed=i) for i in range(count)], lambda _: None)
    path.with_suffix(".int8.onnx").write_bytes(quantiser.write(quantiser.layers).to_bytes())
    return path.with_suffix(".int8.onnx")
