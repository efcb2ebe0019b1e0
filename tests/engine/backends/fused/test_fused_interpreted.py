"""The fused backend end to end with no GPU: real launches, decoded and interpreted."""

import numpy as np
import pytest

from rs_engine import BackendError, Engine, NumericError
from rs_engine.models.files import READY_MODELS
from rs_engine.pictures.metrics import psnr
from rs_engine.pictures.resample import repeated
from rs_engine.selection.drift import reference_pipeline
from rs_engine.selection.loading import load_model
from support import graphs
from support.graphs import largest_difference, picture, reference

pytestmark = pytest.mark.slow

KERNELS = pytest.mark.parametrize("capability", [86, 90], ids=["portable", "hopper"])


@KERNELS
@pytest.mark.parametrize("build", graphs.COVERED)
def test_matches_onnx_runtime(fake_gpu, tmp_path, build, capability):
    fake_gpu.capability = capability
    path, frame = graphs.write(tmp_path, build), picture(3, 67)
    with Engine(path, backend="fused") as engine:
        assert (engine.backend, engine.precision) == ("fused", "fp16")
        assert largest_difference(engine(frame), reference(path, frame)) < 0.9


@KERNELS
def test_batched_images_do_not_see_each_other(fake_gpu, tmp_path, capability):
    fake_gpu.capability = capability
    path, frame = graphs.write(tmp_path, graphs.stacked), picture(7, 5, bands=9)
    with Engine(path, backend="fused", tile=64) as engine:
        result = engine(frame)
    assert fake_gpu.calls["cuMemcpyHtoDAsync"] == 1
    expected = np.dstack([reference(path, group) for group in np.dsplit(frame, 3)])
    assert largest_difference(result, expected) < 0.9


@KERNELS
@pytest.mark.parametrize("size", [(1, 1), (3, 5)])
def test_a_trained_model_on_the_smallest_frames(fake_gpu, size, capability):
    fake_gpu.capability, frame = capability, picture(*size)
    with Engine("tiny", backend="fused") as engine:
        assert largest_difference(engine(frame), reference(READY_MODELS["tiny"], frame)) < 0.9


@pytest.mark.parametrize("model", ["nano", "tiny", "compact"])
def test_the_ready_models_with_hoppers_main_loop_turning(fake_gpu, model):
    fake_gpu.capability, fake_gpu.multiprocessors, frame = 90, 1, picture(20, 9)
    with Engine(model, backend="fused") as engine:
        assert psnr(engine(frame), np.rint(reference(READY_MODELS[model], frame))) > 58


def test_strides_pooling_and_groups_in_a_batch(fake_gpu, tmp_path):
    path, frame = graphs.write(tmp_path, graphs.strided), picture(8, 12, bands=6)
    with Engine(path, backend="fused", tile=64) as engine:
        result = engine(frame)
    expected = np.dstack([reference(path, group) for group in np.dsplit(frame, 2)])
    assert largest_difference(result, expected) < 0.9


def test_floats_keep_more_than_eight_bits(fake_gpu, tmp_path):
    path, frame = graphs.write(tmp_path, graphs.srvgg), picture(6, 9)
    with Engine(path, backend="fused") as engine:
        result = engine(frame / np.float32(255))
    assert largest_difference(255 * result, reference(path, frame)) < 0.3


@KERNELS
def test_the_skip_keeps_every_bit_of_deep_pixels(fake_gpu, tmp_path, capability):
    fake_gpu.capability, frame = capability, graphs.deep_picture(5, 9)
    with Engine(graphs.write(tmp_path, graphs.only_a_skip), backend="fused") as engine:
        assert np.array_equal(engine(frame), repeated(frame, 2))


def test_overflow_is_an_error_and_never_a_picture(fake_gpu, tmp_path):
    path = graphs.write(tmp_path, graphs.overflowing)
    with Engine(path, backend="fused") as engine, pytest.raises(NumericError, match="fp32"):
        engine(picture(8, 8))


def test_new_weights_under_an_old_name_give_a_new_result(fake_gpu, tmp_path):
    frame = picture(4, 4)
    for seed in (1, 2):
        path = graphs.write(tmp_path, graphs.srvgg, seed)
        with Engine(path, backend="fused") as engine:
            assert largest_difference(engine(frame), reference(path, frame)) < 0.9


def test_an_uncovered_graph_is_refused_by_name(fake_gpu, tmp_path):
    with pytest.raises(BackendError, match="no kernel for the HardSigmoid node 'HardSigmoid2'"):
        Engine(graphs.write(tmp_path, graphs.uncovered), backend="fused")


def test_a_named_precision_is_never_replaced(fake_gpu):
    with pytest.raises(BackendError, match="not fp32"):
        Engine("tiny", backend="fused", precision="fp32")


@KERNELS
@pytest.mark.parametrize(
    ("build", "layers"),
    [(graphs.srvgg, 1), (graphs.dense, 5), (graphs.wide, 0), (graphs.stacked, 4)],
)
def test_int8_computes_what_the_graph_defines(fake_gpu, tmp_path, build, layers, capability):
    fake_gpu.capability, frame = capability, picture(3, 67)
    path = graphs.write_int8(graphs.write(tmp_path, build))
    with Engine(path, backend="fused") as engine:
        with engine.runner.using_plan() as plan:
            assert (engine.precision, plan.int8_layers()) == ("int8", layers)
        assert psnr(engine(frame), reference_pipeline(load_model(path)).start(frame).result()) > 52
