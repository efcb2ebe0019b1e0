"""What the ready upscalers promise, in every precision and on every backend that can run here."""

import numpy as np
import pytest

from rs_engine import Engine
from rs_engine.backends.cpu import cpu_library
from rs_engine.graph.nodes import constant_of
from rs_engine.pictures.metrics import invented_stripe
from rs_engine.pictures.patterns import plain_grain
from rs_engine.selection.loading import load_model

AFFINE = ["nano", "tiny", "compact"]
LEVELS = np.random.default_rng(0).permutation(np.arange(258) % 256).astype(np.uint8).reshape(-1, 3)


def assert_flat_comes_back(engine, colours, side=5):
    for colour in colours:
        assert (engine(np.broadcast_to(colour, (side, side, 3))) == colour).all()


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize("model", AFFINE)
def test_flat_ground_stays_flat_and_grain_gains_no_stripes(model, precision):
    if precision == "bf16" and not cpu_library().has_bf16():
        pytest.skip("this processor has no BF16")
    with Engine(model, backend="cpu", precision=precision) as engine:
        assert_flat_comes_back(engine, LEVELS)
        scene = np.full((24, 60, 3), 2550, np.uint16)
        scene[:, 48:], scene[:, 56:] = 9000, 100
        assert (engine(scene)[:, :96] == 2550).all()
        assert max(invented_stripe(engine(tile), 4) for tile in plain_grain()) <= 2


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_flat_ground_stays_flat_on_the_fused_kernels(fake_gpu, precision):
    fake_gpu.capability = 90
    with Engine("tiny", backend="fused", precision=precision) as engine:
        assert_flat_comes_back(engine, [np.uint8([254, 129, 3])], side=2)


@pytest.mark.parametrize("model", AFFINE)
def test_calibration_has_added_no_bias_and_left_the_first_filters_centred(model):
    convs = [node for node in load_model(model, "int8").editable().graph if node.op_type == "Conv"]
    assert {len(node.inputs) for node in convs} == {2}
    assert not constant_of(convs[0].inputs[1]).sum((2, 3), dtype=float).any()
