from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from rs_engine import ModelError
from rs_export.catalogue import CATALOGUE
from rs_export.checkpoints import load_generator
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
    ("name", "parameters"), [("rrdb_wgan", 16_697_987), ("compact", 620_336), ("tiny", 88_752)]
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
