import numpy as np
import pytest

from rs_engine import __version__
from rs_engine.backends.fused.launch.conv import ConvLaunch
from rs_engine.cli import diagnosis
from rs_engine.models.files import READY_MODELS
from rs_engine.system import libraries
from support.commands import run
from support.graphs import largest_difference, reference


def test_the_known_answer_is_the_models():
    with np.load(diagnosis.KNOWN_ANSWER) as known:
        expected = reference(READY_MODELS[diagnosis.MODEL], known["question"])
        assert largest_difference(known["answer"], expected) < 0.51


@pytest.mark.slow
def test_the_command_gives_a_verdict_on_each_backend():
    result = run("rs-infer", "--diagnose")
    lines = dict(line.split(": ", 1) for line in result.stdout.splitlines()[1:])
    assert (result.returncode, [*lines][-4:]) == (0, ["cpu", "fused", "tensorrt", "cuda"])
    assert lines["cpu"].startswith("works")


def test_a_wrong_picture_is_a_failure(fake_gpu, monkeypatch):
    monkeypatch.setattr(ConvLaunch, "_output_order", lambda launch: range(launch.out)[::-1])
    works, text = diagnosis.verdict("fused")
    assert not works
    assert "wrong picture" in text


@pytest.mark.parametrize(
    ("backend", "installed", "cause"),
    [
        ("fused", {"cuda-bindings": "12.9.1"}, "triton is missing"),
        ("fused", {"cuda-bindings": "13.0.1", "triton": "3.6.0"}, "13.0.1 is for CUDA 13, not 12"),
        ("cuda", {"onnxruntime-gpu": "1.22.0", "onnxruntime": "1.22.0"}, "overwrite each other"),
        ("tensorrt", {"tensorrt-cu13": "10.13.2"}, "tensorrt-cu13 10.13.2 is for CUDA 13"),
    ],
)
def test_the_package_at_fault_is_named(no_gpu, monkeypatch, backend, installed, cause):
    monkeypatch.setattr(diagnosis, "_drivers_cuda", lambda: 12)
    monkeypatch.setattr(
        libraries, "versions", lambda names: {n: installed[n] for n in names if n in installed}
    )
    assert cause in diagnosis.verdict(backend)[1]


@pytest.mark.parametrize("name", ["infer", "stream", "build", "export", "train", "bench"])
def test_every_command_tells_its_version(name):
    assert run(f"rs-{name}", "--version").stdout == f"rs-engine {__version__}\n"
