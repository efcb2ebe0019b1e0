"""The GPU backends on real hardware."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rs_engine import Engine, NumericError, libraries
from rs_engine.backends.fused import conv_launch, plan
from rs_engine.loading import READY_MODELS
from rs_engine.metrics import psnr
from support import graphs
from support.graphs import largest_difference, picture, reference

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["fused", "portable", "cuda"])
def backend(request, monkeypatch):
    if request.param == "cuda":
        if "CUDAExecutionProvider" not in libraries.onnxruntime().get_available_providers():
            pytest.skip("this ONNX Runtime has no CUDA")
        return "cuda"
    if request.param == "portable":
        monkeypatch.setattr(
            plan, "launches_for", lambda convs, _: list(map(conv_launch.PortableLaunch, convs))
        )
    return "fused"


@pytest.mark.parametrize("build", graphs.COVERED)
def test_matches_onnx_runtime(backend, tmp_path, build):
    path = graphs.write(tmp_path, build)
    with Engine(path, backend=backend) as engine:
        for size in [(1, 1), (3, 5), (65, 67), (700, 131), (2, 1281)]:
            frame = picture(*size)
            expected = reference(path, frame)
            assert largest_difference(engine(frame), expected) < 1
            assert largest_difference(255 * engine(frame / 255), expected) < 0.6


@pytest.mark.parametrize("model", READY_MODELS)
def test_ready_models_whole_and_in_batched_tiles(backend, model):
    frame = picture(333, 517)
    expected = np.rint(reference(READY_MODELS[model], frame))
    for tile in (None, 96):
        with Engine(model, backend=backend, tile=tile) as engine:
            result = engine(frame)
        assert psnr(result, expected) > 55
        assert largest_difference(result, expected) <= 2


def test_pipelined_and_threaded_results_are_repeatable(backend):
    frames = [picture(200 + 90 * (i % 3), 400, seed=i) for i in range(24)]
    with Engine("compact", backend=backend) as engine, ThreadPoolExecutor(6) as pool:
        expected = [engine(frame).copy() for frame in frames]
        runs = [list(engine.map(frames)), list(pool.map(engine, frames))]
    for results in runs:
        assert all(map(np.array_equal, results, expected))


def test_overflow_is_caught(backend, tmp_path):
    path = graphs.write(tmp_path, graphs.overflowing)
    with Engine(path, backend=backend, precision="fp16") as engine, pytest.raises(NumericError):
        engine(picture(64, 64))


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_cuda_takes_what_fused_cannot(backend, tmp_path):
    path, frame = graphs.write(tmp_path, graphs.uncovered), picture(65, 67)
    with Engine(path) as engine:
        assert engine.backend == "cuda"
        assert largest_difference(engine(frame), reference(path, frame)) < 0.6
