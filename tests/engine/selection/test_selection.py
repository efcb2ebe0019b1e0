import pytest

from rs_engine import BackendError, Engine, InputError
from rs_engine.backends.fused.launch import choice as launches
from rs_engine.backends.fused.launch import portable as portable_launch
from rs_engine.selection import search as selection
from support import graphs


@pytest.mark.parametrize("backend", ["fused", "cuda", "tensorrt"])
def test_a_gpu_backend_with_no_gpu_is_an_error(no_gpu, backend):
    with pytest.raises(BackendError, match=backend):
        Engine("tiny", backend=backend)


@pytest.mark.parametrize("options", [{"device": 0}, {"precision": "fp16"}])
def test_what_was_named_is_never_replaced(no_gpu, options):
    with pytest.raises(BackendError, match="no backend"):
        Engine("tiny", **options)


@pytest.mark.parametrize("present", [True, False])
def test_auto_warns_only_of_a_gpu_that_it_cannot_use(no_gpu, monkeypatch, caplog, present):
    monkeypatch.setattr(selection, "_has_nvidia_gpu", lambda: present)
    assert Engine("tiny").backend == "cpu"
    assert ("no NVIDIA driver" in caplog.text) == present


def test_auto_prefers_fused(fake_gpu):
    with Engine("tiny") as engine:
        assert "Fake GPU: backend fused, fp16" in str(engine)


def test_a_missing_device_is_named(fake_gpu):
    with pytest.raises(BackendError, match="no GPU 3"):
        Engine("tiny", device=3)


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(InputError, match="auto, cpu"):
        Engine("tiny", backend="gpu")


@pytest.mark.slow
@pytest.mark.parametrize(("milliseconds", "winner"), [(1, "tensorrt"), (100, "fused")])
def test_auto_races_the_backends_once(fake_gpu, fake_tensorrt, tmp_path, milliseconds, winner):
    model = graphs.write(tmp_path, graphs.small)
    for fake_tensorrt.milliseconds in (milliseconds, 10):
        fake_gpu.calls.clear()
        with Engine(model) as engine:
            assert engine.backend == winner
    assert not fake_gpu.calls["cuMemcpyHtoDAsync"]


def test_kernels_are_tuned_once_for_each_device(fake_gpu, empty_cache, monkeypatch):
    monkeypatch.setattr(launches, "SETTINGS", portable_launch.SETTINGS)
    launched = []
    fake_gpu.launcher = lambda cubin, *_: (launched.append(cubin), (lambda: None, [], []))[1]
    fake_gpu.cost = lambda cubin: 1 if b"'BLOCK': 256" in cubin else 2
    for is_timed in (True, False):
        fake_gpu.calls.clear()
        with Engine("tiny", backend="fused") as engine:
            assert bool(fake_gpu.calls["cuGraphLaunch"]) == is_timed
            launched.clear()
            engine.warmup(2, 2)
        assert {b"'BLOCK': 256" in cubin for cubin in launched if b"conv" in cubin} == {True}


def test_tuning_hides_no_error_but_a_setting_that_does_not_fit(fake_gpu, empty_cache, monkeypatch):
    monkeypatch.setattr(launches, "SETTINGS", portable_launch.SETTINGS)
    fake_gpu.fail = {"cuLaunchKernelEx": 1}
    with pytest.raises(BackendError, match="cuLaunchKernelEx failed"):
        Engine("tiny", backend="fused")


def test_bindings_that_are_too_new_for_the_driver_are_named(fake_gpu, monkeypatch):
    fake_gpu.version, fake_gpu.CUDA_VERSION = 12060, 13000
    with pytest.raises(BackendError, match=r"cuda-bindings 13 needs .* CUDA 12: .*cuda12"):
        Engine("tiny", backend="fused")
