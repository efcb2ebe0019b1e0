from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from rs_engine import Engine, ModelError
from rs_export.catalogue import CATALOGUE
from rs_export.checkpoints import load_generator, save_generator
from rs_export.generators.cloud import CloudNet
from rs_export.onnx_export import export
from support import published

IMAGE = torch.rand(2, 3, 6, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "make",
    [
        published.srvgg,
        partial(published.srvgg, scale=2),
        published.rrdb,
        partial(published.rrdb, fold=2),
        partial(published.rrdb, names=published.ESRGAN),
        partial(published.rrdb, names=published.FIRST_ESRGAN),
    ],
)
@pytest.mark.parametrize("wrapper", [None, "params", "params_ema"])
def test_published_layouts_compute_what_they_define(tmp_path, make, wrapper):
    state, expected = make(IMAGE)
    stale = {"params": {name: 0 * tensor for name, tensor in state.items()}}
    torch.save(stale | {wrapper: state} if wrapper else state, tmp_path / "net.pth")
    torch.testing.assert_close(load_generator(tmp_path / "net.pth")(IMAGE), expected)


@pytest.mark.parametrize(
    ("name", "parameters"), [("rrdb_wgan", 16_697_987), ("compact", 619_200), ("tiny", 88_416)]
)
def test_shipped_models_load_whole_and_trained(caplog, name, parameters):
    generator = load_generator(CATALOGUE[name].weights)
    assert sum(tensor.numel() for tensor in generator.parameters()) == parameters
    assert not caplog.text


def test_our_rrdb_stripped_of_its_scale_is_not_taken_for_esrgan(tmp_path, caplog):
    save_file(load_file(CATALOGUE["rrdb_wgan"].weights), tmp_path / "bare.safetensors")
    assert load_generator(tmp_path / "bare.safetensors").body[0].residual_scale == 0.1
    assert "using 0.1" in caplog.text
    assert load_generator(tmp_path / "bare.safetensors", 0.3).body[0].residual_scale == 0.3


def test_random_weights_are_called_out(tmp_path, caplog):
    torch.save(published.rrdb(IMAGE)[0], tmp_path / "net.pth")
    load_generator(tmp_path / "net.pth")
    assert "is it trained" in caplog.text


def test_code_in_a_checkpoint_never_runs(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"params": Payload()}, tmp_path / "net.pth")
    with pytest.raises(ModelError, match="never run"):
        load_generator(tmp_path / "net.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda state: state.pop("conv_hr.bias"), "conv_hr.bias"),
        (lambda state: state.update(extra=torch.ones(1)), "extra"),
        (lambda state: state["conv_hr.bias"].fill_(torch.nan), "NaN"),
        (lambda state: state.update(epoch=3), "state dict"),
        (dict.clear, "not a whole"),
    ],
)
def test_a_partial_or_foreign_checkpoint_is_refused(tmp_path, spoil, cause):
    state, _ = published.rrdb(IMAGE)
    spoil(state)
    torch.save(state, tmp_path / "net.pth")
    with pytest.raises(ModelError, match=cause):
        load_generator(tmp_path / "net.pth")


def test_a_checkpoint_from_a_later_release_is_refused(tmp_path):
    save_file(
        load_file(CATALOGUE["tiny"].weights), tmp_path / "net.safetensors", {"format_version": "2"}
    )
    with pytest.raises(ModelError, match="later release"):
        load_generator(tmp_path / "net.safetensors")


@pytest.mark.parametrize("scale", [1, 2, 8])
def test_an_esrgan_of_any_scale_in_the_old_naming(tmp_path, scale):
    esrgan = pytest.importorskip("spandrel.architectures.ESRGAN").ESRGAN
    network = esrgan(num_filters=8, num_blocks=1, scale=scale).eval()
    torch.save(network.state_dict(), tmp_path / "net.pth")
    generator = load_generator(tmp_path / "net.pth", 0.2)
    assert (type(generator).__name__, generator.scale) == ("Rrdb", scale)
    torch.testing.assert_close(generator(IMAGE), network(IMAGE))


@pytest.mark.slow
def test_a_span_checkpoint_is_exported_and_runs(tmp_path):
    span = pytest.importorskip("spandrel.architectures.SPAN").SPAN
    network = span(num_in_ch=3, num_out_ch=3, feature_channels=4, upscale=2, norm=False).eval()
    torch.save({"params_ema": network.state_dict()}, tmp_path / "net.pth")
    info = export(load_generator(tmp_path / "net.pth"), tmp_path / "net.pth", tmp_path / "net.onnx")
    frame = IMAGE[0].permute(1, 2, 0).numpy()
    result = Engine(tmp_path / "net.onnx", backend="cpu", precision="fp32")(frame)
    assert (info.provenance["architecture"], info.fixed_size) == ("SPAN", None)
    with torch.no_grad():
        expected = network(IMAGE)[0].permute(1, 2, 0).clamp(0, 1)
    torch.testing.assert_close(torch.from_numpy(result), expected, atol=1e-4, rtol=0)


def test_a_cloud_checkpoint_of_the_first_release_keeps_its_own_network(tmp_path):
    first = CloudNet(outline=0).eval()
    assert sum(tensor.numel() for tensor in first.state_dict().values()) == 1_028_987
    save_generator(first, tmp_path / "old.safetensors", {})
    loaded, image = load_generator(tmp_path / "old.safetensors"), torch.rand(1, 3, 32, 32)
    assert (loaded.outline, loaded.classes, loaded.halo) == (None, 1, 192)
    assert (loaded(image) - first(image)).abs().max() < 1e-3
