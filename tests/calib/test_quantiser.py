import numpy as np
import onnx
import pytest

from rs_calib.faults import most_harmful_first
from rs_calib.quantiser import Quantiser
from rs_calib.rounding import round_weights
from rs_engine import Engine, ModelError
from rs_engine.graph.nodes import constant_of
from rs_engine.pictures.metrics import psnr
from rs_engine.selection.drift import reference_pipeline
from rs_engine.selection.loading import load_model
from support import graphs
from support.graphs import largest_difference, picture, reference

TILES = [picture(32, 32, seed=i) for i in range(8)]


def quantiser_for(path):
    return Quantiser(load_model(path), TILES, lambda _: None)


def gated(g):
    """Operations that a rescaling must not cross, and a skip over them."""
    first = g.leaky(g.conv("x", 3, 16))
    x = g.op("Mul", g.conv(first, 16, 16), g.op("Sigmoid", g.conv(first, 16, 16, size=1)))
    x = g.op(
        "Concat", g.op("Tanh", x), g.op("MaxPool", g.conv(x, 16, 8), kernel_shape=[1, 1]), axis=1
    )
    x = g.op("Add", g.conv(x, 24, 16, size=5), g.op("Add", first, g.constant(0.3)))
    return g.shuffle(g.last(g.leaky(g.conv(x, 16, 16)), 16, 12), 2)


@pytest.mark.slow
@pytest.mark.parametrize("build", [graphs.srvgg, graphs.dense, graphs.wide, gated])
def test_rescaling_changes_nothing_and_int8_little(tmp_path, build):
    path, frame = graphs.write(tmp_path, build), picture(21, 30, seed=99)
    quantiser, expected = quantiser_for(path), reference(path, frame)
    rescaled, int8 = (
        reference_pipeline(quantiser.write(layers)).start(frame).result()
        for layers in ([], quantiser.layers)
    )
    assert largest_difference(rescaled, expected) < 0.7
    assert 46 < psnr(int8, expected) < psnr(rescaled, expected)


def test_rescaling_rescues_channels_of_very_different_sizes(tmp_path):
    def lopsided(g):
        sizes = np.geomspace(0.05, 50, 16)
        weights = np.random.default_rng(0).normal(0, 0.15, (2, 16, 16, 3, 3))
        x = g.op(
            "Conv", "x", g.constant(weights[0, :, :3] * sizes[:, None, None, None]), pads=[1] * 4
        )
        x = g.op("Conv", g.leaky(x), g.constant(weights[1] / sizes[:, None, None]), pads=[1] * 4)
        return g.shuffle(g.last(x, 16, 12), 2)

    path = graphs.write(tmp_path, lopsided)
    result = reference_pipeline(load_model(graphs.write_int8(path))).start(TILES[1]).result()
    assert psnr(result, reference(path, TILES[1])) > 48


@pytest.mark.slow
def test_the_graph_has_the_form_that_tensorrt_accepts(tmp_path):
    quantiser = quantiser_for(graphs.write(tmp_path, graphs.dense))
    model = quantiser.write(quantiser.layers)
    onnx.shape_inference.infer_shapes(model.proto, check_type=True, strict_mode=True)
    graph = model.editable().graph
    assert graph.opset_imports[""] == 19
    assert not [
        node for node in graph if node.op_type == "Mul" and node.predecessors()[0].op_type == "Conv"
    ]
    for node in graph:
        if node.op_type == "QuantizeLinear":
            weights, scale, zero = map(constant_of, node.inputs)
            assert (scale.dtype, zero.dtype, zero.any()) == (np.float16, np.int8, False)
            assert scale.shape == (() if weights is None else weights.shape[:1])
            assert scale.min() >= np.finfo(np.float16).smallest_normal
        if node.op_type in ("Add", "LeakyRelu"):
            assert "DequantizeLinear" not in {source.op_type for source in node.predecessors()}
        if node.op_type == "Concat":
            assert (
                len({constant_of(source.inputs[1]).item() for source in node.predecessors()}) == 1
            )
        if node.op_type == "Conv":
            assert constant_of(node.inputs[2]).dtype == np.float16


def test_a_model_with_nothing_to_quantise_says_so(tmp_path):
    with pytest.raises(ModelError, match="use fp16"):
        quantiser_for(graphs.write(tmp_path, graphs.uncovered))


def test_compensated_rounding_beats_nearest():
    random = np.random.default_rng(0)
    inputs = random.normal(1, 1, (4000, 10)) @ random.normal(0, 1, (10, 144)) + random.normal(
        0, 0.3, (4000, 144)
    )
    patches = np.c_[inputs, np.ones(4000)]
    weight, bias = random.normal(0, 1, (8, 16, 3, 3)), np.zeros(8)
    errors = []
    for moments in (None, patches.T @ patches / 4000):
        rounded = round_weights(weight, bias, moments, 0.01)
        levels = rounded.weight / rounded.scales[:, None, None, None]
        assert np.abs(levels - levels.round().clip(-127, 127)).max() < 1e-3
        errors.append(
            np.square(inputs @ (rounded.weight - weight).reshape(8, -1).T + rounded.bias).mean()
        )
    assert errors[1] < errors[0] / 5


def test_the_faulty_layers_are_found_in_few_runs():
    harm, runs = {f"layer{i}": 1.0 for i in range(300)} | {"layer17": 900.0, "layer250": 500.0}, []
    found = most_harmful_first(
        list(harm), lambda group: runs.append(0) or sum(map(harm.get, group))
    )
    assert [next(found), next(found)] == [("layer17", 900), ("layer250", 500)]
    assert len(runs) < 40
    assert len(list(found)) == 298


@pytest.mark.slow
def test_the_cpu_backend_is_right_with_small_activation_scales(tmp_path):
    def growing(g):
        """A residual stream that ends far larger than it starts, so early scales are small."""
        x = g.conv("x", 3, 16)
        for gain in (0.5, 0.5, 4, 0.3):
            grown = g.op("Concat", x, g.leaky(g.conv(x, 16, 16)), axis=1)
            x = g.op("Add", x, g.conv(grown, 32, 16, gain=gain))
        return g.shuffle(g.conv(x, 16, 12, gain=0.04, bias=0.5), 2)

    path = graphs.write_int8(graphs.write(tmp_path, growing))
    with Engine(path, backend="cpu") as engine:
        assert (
            psnr(engine(TILES[1]), reference_pipeline(load_model(path)).start(TILES[1]).result())
            > 43
        )
        with engine.runner.using_plan() as plan:
            assert plan.int8_layers() == 8
