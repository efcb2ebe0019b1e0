"""No GPU plan is trusted until it has drawn the right picture on that device."""

from dataclasses import replace

import numpy as np
import pytest

from rs_engine import DriftError, Engine
from rs_engine.backends.fused.launch.conv import ConvLaunch
from rs_engine.backends.fused.launch.hopper import HopperLaunch
from rs_engine.backends.fused.launch.plain import ReadLaunch
from rs_engine.selection import first_load
from rs_engine.selection.drift import reference_pipeline
from rs_engine.selection.first_load import FirstLoadCheck
from rs_engine.selection.loading import load_model
from rs_engine.selection.registry import BACKENDS
from support import graphs
from support.graphs import largest_difference, picture, reference

pytestmark = [pytest.mark.usefixtures("checks_on_first_load"), pytest.mark.slow]


def test_a_pass_is_remembered(hopper, fake_gpu, tmp_path):
    for expected_runs in (4, 0):
        fake_gpu.calls.clear()
        Engine(graphs.write(tmp_path, graphs.small), backend="fused").close()
        assert fake_gpu.calls["cuMemcpyHtoDAsync"] == expected_runs


def test_a_wrong_kernel_is_refused_or_passed_over(hopper, tmp_path, monkeypatch, caplog):
    for kind in (ConvLaunch, HopperLaunch):
        monkeypatch.setattr(kind, "_output_order", lambda launch: range(launch.out)[::-1])
    with pytest.raises(DriftError, match="wrong picture"):
        Engine(graphs.write(tmp_path, graphs.small), backend="fused")
    assert Engine(graphs.write(tmp_path, graphs.small)).backend == "cpu"
    assert "passing over fused" in caplog.text


def test_a_wrong_fp16_plan_gives_way_to_fp32(fake_tensorrt, fake_gpu, tmp_path):
    fake_gpu.capability = 75
    fake_tensorrt.spoil = lambda result: len(fake_tensorrt.builds) == 1 and result.fill(0)
    with Engine(graphs.write(tmp_path, graphs.small)) as engine:
        assert (engine.backend, engine.precision) == ("tensorrt", "fp32")


def broken_after_the_ring_wraps(monkeypatch):
    """The ring is read one pixel off, but only once the main loop has turned."""
    from support import hopper_model

    wait, multiply = hopper_model._wait, hopper_model._multiply
    state = {"has_wrapped": False}

    def waiting(barrier, parity):
        wait(barrier, parity)
        state["has_wrapped"] = barrier.values[0].phases > 2

    def multiplying(strip, *arguments, **options):
        if state["has_wrapped"]:
            strip = hopper_model.Shared(strip.values[strip.shape[1] :], strip.dtype, strip.shape)
        return multiply(strip, *arguments, **options)

    monkeypatch.setattr(hopper_model.MODULES["mbarrier"], "wait", waiting)
    monkeypatch.setattr(hopper_model.MODULES["hopper"], "warpgroup_mma", multiplying)


@pytest.fixture
def hopper(fake_gpu, monkeypatch):
    """As on an H100, the check's small tiles give no worker rows enough to wrap its ring."""
    fake_gpu.capability, fake_gpu.multiprocessors = 90, 1
    monkeypatch.setattr(first_load, "_SMALL_TILE", (2, 8))
    monkeypatch.setattr(first_load, "_PIXELS_A_MULTIPROCESSOR", 1)
    monkeypatch.setattr(first_load, "_PERIODS", (23, 5))
    monkeypatch.delitem(BACKENDS, "cuda")


def kernels_of(pipeline):
    with pipeline.runner.using_plan() as plan:
        return plan.kernels.name


@pytest.mark.parametrize(("is_broken", "kernels"), [(0, "FP16 sums"), (1, "portable kernel")])
def test_a_broken_ring_gives_way_to_the_portable_kernel(
    hopper, tmp_path, monkeypatch, caplog, is_broken, kernels
):
    if is_broken:
        broken_after_the_ring_wraps(monkeypatch)
    path, frame = graphs.write(tmp_path, graphs.small), picture(40, 9)
    with Engine(path) as engine:
        assert (engine.backend, kernels_of(engine.pipeline)) == ("fused", kernels)
        assert largest_difference(engine(frame), reference(path, frame)) < 0.9
    assert ("passing over fused's Hopper kernel" in caplog.text) == is_broken


def test_fp16_sums_are_dropped_in_silence_where_they_cost_too_much(hopper, tmp_path, caplog):
    path = graphs.write(tmp_path, graphs.srvgg)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(first_load, "_FP16_SHORTCUT_PSNR", 98)
        with Engine(path) as engine:
            assert kernels_of(engine.pipeline) == "Hopper kernel"
    assert not caplog.text


def test_a_wrong_float_path_is_caught_and_floats_still_come_out_right(
    hopper, tmp_path, monkeypatch, caplog
):
    genuine = ReadLaunch._variant

    def misreading(launch):
        variant = genuine(launch)
        wrong = {"BANDS": 2} if launch._dtype == np.float32 else {}
        return replace(variant, constants=variant.constants | wrong)

    monkeypatch.setattr(ReadLaunch, "_variant", misreading)
    path, frame = graphs.write(tmp_path, graphs.small), picture(9, 11)
    with Engine(path) as engine:
        assert engine.backend == "fused"
        assert largest_difference(255 * engine(frame / 255), reference(path, frame)) < 0.01
    assert "another plan for deep and float pixels" in caplog.text
    with Engine(path, backend="fused") as engine, pytest.raises(DriftError, match="wrong picture"):
        engine(frame / 255)


def test_a_plan_at_45_db_is_not_a_right_fp16_plan(fake_tensorrt, tmp_path):
    fake_tensorrt.spoil = lambda result: np.bitwise_xor(result, 1, out=result)
    with pytest.raises(DriftError, match=r"mean 4\d\.\d dB"):
        Engine(graphs.write(tmp_path, graphs.small), backend="tensorrt", precision="fp16")


@pytest.mark.parametrize("model", ["tiny", "cloud_gan"])
def test_the_large_frames_reference_is_what_the_cpu_makes_of_it(model):
    loaded = load_model(model)
    frame, expected = FirstLoadCheck(loaded, np.dtype(np.uint8))._large(2 * loaded.info.halo + 100)
    assert min(frame.shape[:2]) > 2 * loaded.info.halo + 100
    assert largest_difference(reference_pipeline(loaded).start(frame).result(), expected) <= 1
