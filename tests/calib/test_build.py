"""The drift gate, and rs-build."""

import numpy as np
import pytest

from rs_calib.build import build
from rs_calib.quantiser import Quantiser
from rs_calib.serving import Settings
from rs_calib.tiles import choose_tiles
from rs_engine import BackendError, DriftError, Engine
from rs_engine.backends.fused.plan import compile_ahead
from rs_engine.graph.nodes import add_constant, constant_of
from rs_engine.models.files import READY_MODELS
from rs_engine.pictures.patterns import generated_tiles
from rs_engine.selection.drift import reference_pipeline
from rs_engine.selection.loading import load_model
from rs_engine.system import libraries
from support import graphs
from support.commands import assert_fails, run, without

pytestmark = pytest.mark.slow

CPU = {"backend": "cpu", "tile": 96}
ON_CPU = ("--backend", "cpu", "--tile", "96")


def test_a_wrong_scale_is_stopped():
    def spoil(model):
        node = [n for n in model.graph if n.op_type == "QuantizeLinear" and n.predecessors()][3]
        wrong = add_constant(model.graph, constant_of(node.inputs[1]) / 30, np.float16)
        node.inputs[1].replace_all_uses_with(wrong)

    source, good = load_model("tiny"), load_model("tiny", "int8")
    assert build(source, Settings("int8", **CPU), calibrated=good).verdict.drift.mean > 45
    with pytest.raises(DriftError, match="too far from FP32"):
        build(source, Settings("int8", **CPU), calibrated=good.changed(spoil))


def test_an_fp16_overflow_is_stopped_and_leaves_nothing(tmp_path):
    path = graphs.write(tmp_path, graphs.overflowing)
    assert_fails(
        run("rs-build", path, "--precision", "fp16", *ON_CPU, cwd=tmp_path),
        "FP16 overflow (activations pass 65,504, and become infinity or NaN)",
    )
    assert list(tmp_path.iterdir()) == [path]


def test_only_the_layer_at_fault_is_kept_in_fp16(tmp_path, imagery):
    def fragile(g):
        x = g.leaky(g.conv(g.leaky(g.conv("x", 3, 16)), 16, 16))
        # The signal rides on a large offset, which one layer then takes away.
        copy = g.constant(np.eye(16)[..., None, None])
        x = g.op("Conv", g.op("Add", x, g.constant(60)), copy, g.constant(np.full(16, -60)))
        return g.shuffle(g.last(g.leaky(g.conv(x, 16, 16)), 16, 12), 2)

    model = load_model(graphs.write(tmp_path, fragile))
    (culprit,) = (
        n.name for n in model.editable().graph if n.op_type == "Conv" and "pads" not in n.attributes
    )
    result = build(model, Settings("int8", **CPU), choose_tiles(imagery, model.info))
    assert (result.kept_in_fp16, result.int8_layers) == ((culprit,), 2)
    assert result.verdict.drift.mean >= 40


def test_a_backend_that_is_at_fault_is_not_blamed_on_the_layers(fake_tensorrt, tmp_path, imagery):
    model = load_model(graphs.write(tmp_path, graphs.srvgg))
    fake_tensorrt.spoil = lambda result: result.fill(0)
    with pytest.raises(DriftError, match="wrong picture"):
        build(model, Settings("int8", "tensorrt"), choose_tiles(imagery, model.info))
    assert len(fake_tensorrt.builds) == 1


def test_dark_imagery_is_checked_on_dark_tiles():
    dark = [tile // 8 for tile in generated_tiles(8, 32, 32, 3)]
    quantiser = Quantiser(load_model("tiny"), dark, lambda _: None)
    result = build(
        load_model("tiny"), Settings("int8", **CPU), None, quantiser.write(quantiser.layers)
    )
    assert result.verdict.drift.worst > 50


def test_a_budget_that_int8_cannot_meet(tmp_path, imagery):
    model = load_model(graphs.write(tmp_path, graphs.srvgg))
    with pytest.raises(DriftError, match="no layer can stay in INT8"):
        build(model, Settings("int8", min_psnr=80, **CPU), choose_tiles(imagery, model.info))


def test_a_plan_that_is_wrong_only_at_full_size_is_stopped_and_not_cached(
    fake_tensorrt, empty_cache, tmp_path
):
    model = load_model(graphs.write(tmp_path, graphs.uncovered))
    reference_pipeline(model).start(graphs.picture(8, 8)).result()  # FP32's own entry may stay
    before = set(empty_cache.iterdir())
    fake_tensorrt.spoil = lambda result: result[:, 1000:].fill(0)
    with pytest.raises(DriftError, match="full tile of 1024"):
        build(model, Settings("fp16", "tensorrt", tile=1024))
    assert set(empty_cache.iterdir()) == before


def test_kernels_compiled_ahead_serve_where_there_is_no_triton(tmp_path, empty_cache, monkeypatch):
    pytest.importorskip("triton")
    path = graphs.write(tmp_path, graphs.small)
    result = run("rs-build", path, "--backend", "fused", "--target", "sm87", cwd=tmp_path)
    assert "10 kernels for sm87" in result.stdout, result.stderr
    assert len(list(empty_cache.glob("*.keep"))) == 10
    monkeypatch.setattr(libraries, "versions", lambda _: {})
    assert compile_ahead(load_model(path), 87) == 10
    with pytest.raises(BackendError, match="Triton is not installed"):
        compile_ahead(load_model(path), 89)


def test_a_build_leaves_the_plan_that_the_engine_will_want(fake_tensorrt, tmp_path, imagery):
    model = load_model(graphs.write(tmp_path, graphs.srvgg))
    result = build(model, Settings("int8", target=86, tile=1024), choose_tiles(imagery, model.info))
    (tmp_path / "built.onnx").write_bytes(result.model.to_bytes())
    assert (result.int8_layers, result.int8_writers, fake_tensorrt.contexts) == (1, 0, 0)
    with Engine(tmp_path / "built.onnx", tile=1024) as engine:
        assert (engine.backend, engine.precision) == ("tensorrt", "int8")
    assert len(fake_tensorrt.builds) == 1
    assert fake_tensorrt.contexts > 0  # it was checked on this first load


def test_the_command_needs_no_extras(tmp_path, imagery):
    arguments = ("tiny", "--precision", "int8", "--tiles", imagery, *ON_CPU)
    result = run(
        "rs-build", *arguments, cwd=tmp_path, before=without("torch", "onnxruntime", "cuda")
    )
    assert (result.returncode, result.stderr) == (0, "")
    for fact in ("24 tiles", "mean", "worst", "largest error", "8 of 10", "runs 8"):
        assert fact in result.stdout
    assert Engine(tmp_path / "tiny.int8.onnx", backend="cpu").precision == "int8"
    assert_fails(run("rs-build", *arguments, cwd=tmp_path), "--overwrite")


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_real_plan_for_an_absent_gpu(tmp_path, precision):
    pytest.importorskip("tensorrt_rtx")
    result = run(
        "rs-build",
        "tiny",
        "--precision",
        precision,
        "--target",
        "sm89",
        "--plan",
        "a.plan",
        cwd=tmp_path,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "generated tiles" in result.stdout
    assert "has not been run yet" in result.stdout
    assert (tmp_path / "a.plan").stat().st_size > 88_752  # a byte a weight


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([READY_MODELS["tiny"], "--precision", "int8"], "--tiles"),
        (["tiny", "--precision", "int8", "--tiles", "missing"], "does not exist"),
        (["tiny", "--precision", "fp16", "--target", "4090"], "like sm89"),
        (["tiny", "--precision", "fp16", "--backend", "cpu", "--plan", "a"], "tensorrt backend"),
    ],
)
def test_an_error_is_one_line(tmp_path, arguments, cause):
    assert_fails(run("rs-build", *arguments, cwd=tmp_path), cause)
    assert not list(tmp_path.iterdir())
