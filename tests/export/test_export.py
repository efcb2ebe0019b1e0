import sys

import numpy as np
import onnx
import pytest
import torch

from rs_engine import Engine, ModelError
from rs_engine.models.files import READY_MODELS
from rs_engine.selection.loading import load_model
from rs_export import onnx_export
from rs_export.catalogue import CATALOGUE, SHIPPED
from rs_export.checkpoints import load_generator
from support import published
from support.commands import assert_fails, run, without
from support.graphs import largest_difference, picture, reference

pytestmark = pytest.mark.slow


def export(checkpoint, path):
    generator = load_generator(checkpoint)
    onnx_export.export(generator, checkpoint, path)
    return generator


@pytest.mark.parametrize("name", READY_MODELS)
def test_a_ready_model_equals_a_fresh_export(tmp_path, name):
    path, frame = tmp_path / "fresh.onnx", picture(32, 64)
    export(CATALOGUE[name].weights, path)
    assert load_model(path).info.halo == load_model(name).info.halo
    assert load_model(path).info.provenance == load_model(name).info.provenance
    assert np.array_equal(reference(path, frame), reference(READY_MODELS[name], frame))
    for content in (path.read_bytes(), READY_MODELS[name].read_bytes()):
        assert b"site-packages" not in content
        assert b"generators" not in content


@pytest.mark.parametrize(
    ("make", "backend"),
    [
        (published.srvgg, "fused"),
        (published.rrdb, "fused"),
        (lambda image: published.rrdb(image, fold=2), "cpu"),
    ],
)
def test_published_checkpoints_export_and_run(fake_gpu, tmp_path, make, backend):
    frame = picture(4, 6)
    state, expected = make(torch.tensor(frame).permute(2, 0, 1)[None] / 255)
    torch.save({"params_ema": state}, tmp_path / "net.pth")
    export(tmp_path / "net.pth", tmp_path / "net.onnx")
    sizes = onnx.load(tmp_path / "net.onnx").graph.input[0].type.tensor_type.shape.dim
    assert [bool(size.dim_param) for size in sizes] == [True, False, True, True]
    with Engine(
        tmp_path / "net.onnx", backend=backend, precision="fp32" if backend == "cpu" else "auto"
    ) as engine:
        assert (
            largest_difference(engine(frame), 255 * expected[0].permute(1, 2, 0).clip(0, 1).numpy())
            < 0.9
        )


def test_a_graph_that_disagrees_with_pytorch_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "to_onnx", lambda *_: onnx.load(READY_MODELS["compact"]))
    with pytest.raises(ModelError, match="from PyTorch"):
        export(CATALOGUE["tiny"].weights, tmp_path / "tiny.onnx")
    assert not list(tmp_path.iterdir())


def test_the_command_needs_only_a_name_and_keeps_other_models(tmp_path):
    other = READY_MODELS["compact"].read_bytes()
    (tmp_path / "tiny.onnx").write_bytes(other)
    assert_fails(run("rs-export", "--model", "tiny", cwd=tmp_path), "--overwrite")
    assert (tmp_path / "tiny.onnx").read_bytes() == other
    result = run("rs-export", "--model", "tiny", "--overwrite", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert load_model(tmp_path / "tiny.onnx").info.provenance["checkpoint"] == "tiny.safetensors"


def test_all_exports_each_listed_model(tmp_path, monkeypatch):
    from rs_export import cli

    written = []
    monkeypatch.setattr(
        cli, "_export", lambda checkpoint, path, *_: written.append((checkpoint.stem, path))
    )
    monkeypatch.setattr(sys, "argv", ["rs-export", "--all", "-o", str(tmp_path / "models")])
    cli.app(standalone_mode=False)
    listed = [line.split()[0] for line in run("rs-export", "--list").stdout.splitlines()]
    assert listed == list(CATALOGUE)
    assert written == [(name, tmp_path / "models" / f"{name}.onnx") for name in SHIPPED]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--model"),
        (["--model", "big"], "rrdb_wgan, edge_gan"),
        (["--model", "vdsr"], "train it with rs-train"),
        (["--model", "tiny"], "rs-engine[export]"),
    ],
)
def test_an_error_is_one_line(tmp_path, arguments, cause):
    assert_fails(run("rs-export", *arguments, cwd=tmp_path, before=without("torch")), cause)
