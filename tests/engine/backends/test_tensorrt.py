"""The tensorrt backend: real builds, and execution against a strict fake."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from rs_engine import BackendError, DriftError, Engine
from rs_engine.backends.contract import BYTES
from rs_engine.backends.tensorrt.builder import Recipe, Target, logged_int8_layers
from rs_engine.backends.tensorrt.layers import Int8Layers
from rs_engine.models.files import READY_MODELS
from rs_engine.pictures.metrics import psnr
from rs_engine.pictures.patterns import generated_tiles
from rs_engine.pixels import Shape
from rs_engine.selection.loading import load_model
from support import graphs
from support.graphs import largest_difference, picture, reference

pytestmark = pytest.mark.slow


@pytest.fixture
def model(tmp_path):
    return graphs.write(tmp_path, graphs.srvgg)


def open_and_close(model, **options):
    Engine(model, backend="tensorrt", **options).close()


@pytest.mark.parametrize("rtx", [True, False], ids=["rtx", "proper"])
def test_frames_of_any_size_on_captured_graphs(fake_gpu, fake_tensorrt, model, rtx):
    open_and_close(model, tile=256)  # only RTX can build here
    fake_tensorrt.specialised = fake_gpu.calls["cuGraphInstantiate"] = 0
    if not rtx:
        (plan,) = fake_tensorrt.recipes
        fake_tensorrt.library = replace(fake_tensorrt.library, rtx=False)
    frames = [picture(1, 1), picture(300, 40), *[picture(33, 35, seed=i) for i in range(9)]]
    with pytest.MonkeyPatch.context() as patch:
        if not rtx:
            patch.setattr(Recipe, "_build", lambda *_: plan)
        with Engine(model, backend="tensorrt", tile=256) as engine:
            assert (engine.backend, engine.precision) == ("tensorrt", "fp16")
            for frame, result in zip(frames, engine.map(frames), strict=True):
                assert largest_difference(result, reference(model, frame)) < 1
    captured = fake_gpu.calls["cuGraphInstantiate"]
    assert captured < min(fake_tensorrt.contexts, fake_gpu.calls["cuGraphLaunch"])
    # RTX compiles kernels only for the shapes that come again.
    assert fake_tensorrt.specialised == captured * rtx


def test_floats_get_a_plan_of_their_own(fake_tensorrt, model):
    frame = picture(9, 11)
    with Engine(model, backend="tensorrt") as engine:
        assert largest_difference(255 * engine(frame / 255), reference(model, frame)) < 0.4
    assert [recipe.dtype for recipe in fake_tensorrt.builds] == [np.uint8, np.float32]


def test_the_skip_keeps_every_bit_of_deep_pixels(fake_tensorrt, tmp_path):
    frame = graphs.deep_picture(5, 9)
    with Engine(graphs.write(tmp_path, graphs.only_a_skip), backend="tensorrt") as engine:
        assert np.array_equal(engine(frame), frame.repeat(2, 0).repeat(2, 1))


def test_int8_layers_are_counted_from_the_log_of_a_build_for_an_absent_gpu(empty_cache):
    pytest.importorskip("tensorrt_rtx")
    model = load_model("tiny", "int8")
    plans = (Recipe(model, "int8", BYTES, Shape(1, 64, 64), Target(sm)).plan() for sm in (89, 75))
    assert [logged_int8_layers(plan).reading for plan in plans] == [8, 0]
    line = "LayerType: correlation, Inputs: [Int8], Constants: [], Outputs: [{}], TacticName: x\n"
    assert Int8Layers.in_log(line.format("Int8") + line.format("Float")) == (2, 1)


def test_the_ready_int8_model(fake_tensorrt):
    (frame,) = generated_tiles(1, 30, 30, 3)
    with Engine("tiny", backend="tensorrt", precision="int8") as engine:
        assert 44 < psnr(engine(frame), reference(READY_MODELS["tiny"], frame)) < 55
        with engine.runner.using_plan() as plan:
            assert plan.int8_layers() == 8


def test_a_plan_is_built_once_for_all_that_it_depends_on(fake_gpu, fake_tensorrt, model, tmp_path):
    open_and_close(model)
    changes = [
        dict,
        lambda: {"tile": 1024},
        lambda: {"precision": "fp32"},
        lambda: graphs.write(tmp_path, graphs.srvgg, seed=5) and {},
        lambda: setattr(fake_gpu, "capability", 89) or {},
        lambda: setattr(fake_tensorrt, "__version__", "99.0") or {},
    ]
    for builds, change in enumerate(changes, 1):
        open_and_close(model, **change())
        assert len(fake_tensorrt.builds) == builds
    assert fake_tensorrt.kernel_caches[0] == b"kernels"


def test_a_truncated_or_rejected_plan_is_rebuilt(fake_tensorrt, model, empty_cache):
    open_and_close(model)
    plan = max(empty_cache.iterdir(), key=lambda path: path.stat().st_size)
    plan.write_bytes(plan.read_bytes()[:-1])
    open_and_close(model)
    fake_tensorrt.reject_plans = 1
    open_and_close(model)
    assert len(fake_tensorrt.builds) == 3
    fake_tensorrt.reject_plans = 2
    with pytest.raises(BackendError, match="cannot load the plan"):
        open_and_close(model, precision="fp16")


def test_rejected_fp16_scales_are_retried_in_fp32(fake_tensorrt, monkeypatch, caplog):
    build = Recipe._build

    def like_orin(recipe, graph):
        types = {tensor.data_type for tensor in onnx.load_from_string(graph).graph.initializer}
        if onnx.TensorProto.FLOAT16 in types:
            raise BackendError("no implementation")
        return build(recipe, graph)

    monkeypatch.setattr(Recipe, "_build", like_orin)
    open_and_close("tiny", precision="int8")
    assert "FP32 scales" in caplog.text


def test_a_plan_that_is_wrong_only_in_a_batch_is_refused(fake_tensorrt, model):
    fake_tensorrt.spoil = lambda result: result[1:].fill(0)
    open_and_close(model)
    with pytest.raises(DriftError, match="wrong picture"):
        open_and_close(model, tile=256)


def test_a_parser_error_is_in_the_message_and_not_printed(fake_tensorrt, tmp_path, capfd):
    def unsupported(g):
        return g.nearest(g.op("Unheard", "x"), 2)

    recipe = Recipe(load_model("tiny"), "fp16", BYTES, Shape(1, 64, 64), Target(89))
    with pytest.raises(BackendError, match="Unheard"):
        recipe._build(graphs.write(tmp_path, unsupported).read_bytes())
    assert capfd.readouterr() == ("", "")
