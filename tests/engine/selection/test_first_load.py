"""No GPU plan is trusted until it has drawn the right picture on that device."""

import pytest

from rs_engine import DriftError, Engine
from rs_engine.backends.fused.launch.conv import ConvLaunch
from rs_engine.selection.registry import BACKENDS
from support import graphs

pytestmark = pytest.mark.usefixtures("checks_on_first_load")


def test_a_pass_is_remembered(fake_gpu, tmp_path):
    for expected_runs in (4, 0):
        fake_gpu.calls.clear()
        Engine(graphs.write(tmp_path, graphs.small), backend="fused").close()
        assert fake_gpu.calls["cuMemcpyHtoDAsync"] == expected_runs


def test_a_wrong_kernel_is_refused_or_passed_over(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(ConvLaunch, "_output_order", lambda launch: range(launch.out)[::-1])
    monkeypatch.delitem(BACKENDS, "cuda")
    with pytest.raises(DriftError, match="wrong picture"):
        Engine(graphs.write(tmp_path, graphs.small), backend="fused")
    assert Engine(graphs.write(tmp_path, graphs.small)).backend == "cpu"
    assert "passing over fused" in caplog.text


def test_a_wrong_fp16_plan_gives_way_to_fp32(fake_tensorrt, fake_gpu, tmp_path):
    fake_gpu.capability = 75
    fake_tensorrt.spoil = lambda result: len(fake_tensorrt.builds) == 1 and result.fill(0)
    with Engine(graphs.write(tmp_path, graphs.small)) as engine:
        assert (engine.backend, engine.precision) == ("tensorrt", "fp32")
