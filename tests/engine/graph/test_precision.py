from functools import partial

import numpy as np
import onnx
import pytest

from rs_engine import Engine, ModelError
from rs_engine.backends.cpu import cpu_library
from rs_engine.graph.precision import HALF, retype
from rs_engine.graph.simulation import simulate_fp16
from rs_engine.models.files import READY_MODELS
from rs_engine.pictures.metrics import psnr
from rs_engine.pictures.patterns import generated_tiles
from rs_engine.selection.drift import reference_pipeline
from rs_engine.selection.loading import load_model
from support import graphs
from support.graphs import largest_difference, picture, reference


def sized_at_run_time(g):
    """Float arithmetic on sizes, as older exporters write it, and a computed float."""
    sizes = g.op("Cast", g.op("Shape", "x"), to=onnx.TensorProto.FLOAT)
    doubled = g.op("Cast", g.op("Mul", sizes, g.constant([1, 1, 2, 2])), to=onnx.TensorProto.INT64)
    return g.op(
        "Add", g.op("Resize", g.last("x", 3), "", "", doubled), g.op("ConstantOfShape", doubled)
    )


@pytest.mark.slow
@pytest.mark.parametrize("build", [*graphs.COVERED, sized_at_run_time])
def test_an_fp16_graph_is_well_typed_and_close(tmp_path, build):
    path, frame = graphs.write(tmp_path, build), picture(2, 2049)
    half = load_model(path).changed(partial(retype, to=HALF))
    onnx.shape_inference.infer_shapes(half.proto, check_type=True, strict_mode=True)
    assert half.precision == "fp16"
    assert (
        largest_difference(reference_pipeline(half).start(frame).result(), reference(path, frame))
        < 1
    )


def test_simulated_fp16_rounds_as_fp16_does(tmp_path):
    def thirds(g):
        return g.nearest(g.times("x", 1 / 3), 2)

    frame = picture(8, 8) / np.float32(255)
    model = load_model(graphs.write(tmp_path, thirds)).changed(simulate_fp16)
    result = reference_pipeline(model).start(frame).result()[::2, ::2]
    assert np.array_equal(result, result.astype(np.float16))
    assert np.abs(result - frame / 3).max() <= 2**-13


@pytest.mark.parametrize("name", ["compact", "tiny"])
def test_ready_models_run_in_int8_only_when_asked(name):
    (frame,) = generated_tiles(1, 48, 48, 3)
    engine = Engine(name, backend="cpu", precision="int8")
    assert 44 < psnr(engine(frame), reference(READY_MODELS[name], frame)) < 55
    assert engine.info.provenance == load_model(name).info.provenance
    assert Engine(name, backend="cpu").precision != "int8"
    assert Engine(READY_MODELS[name].with_suffix(".int8.onnx"), backend="cpu").precision == "int8"


@pytest.mark.parametrize(("suffix", "precision"), [(".onnx", "int8"), (".int8.onnx", "fp32")])
def test_a_file_is_never_run_as_what_it_is_not(suffix, precision):
    with pytest.raises(ModelError, match="INT8"):
        Engine(READY_MODELS["tiny"].with_suffix(suffix), precision=precision)


def plain_skip(g):
    return g.op("Add", g.shuffle(g.conv("x", 3, 12, gain=0.01), 2), g.nearest("x", 2))


def no_skip(g):
    return g.shuffle(g.op("Conv", "x", g.constant(np.eye(3).repeat(4, 0)[..., None, None])), 2)


@pytest.mark.parametrize("model", ["nano", plain_skip, no_skip])
def test_the_default_precision_moves_no_local_mean(tmp_path, model):
    path = READY_MODELS.get(model) or graphs.write(tmp_path, model)
    frame = (picture(32, 32) // 8 + 120).astype(np.uint8)
    with Engine(path, backend="cpu") as engine:
        if cpu_library().has_bf16() and model is not no_skip:
            assert engine.precision == "bf16"
        assert abs(np.mean(engine(frame) - np.rint(reference(path, frame)))) < 0.04
