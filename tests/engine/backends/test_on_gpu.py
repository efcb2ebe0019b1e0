"""The GPU backends on real hardware."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rs_engine import DriftError, Engine
from rs_engine.backends.fused.launch import choice as launches
from rs_engine.cuda.context import Device
from rs_engine.models.files import READY_MODELS
from rs_engine.pictures.metrics import psnr
from rs_engine.pictures.patterns import generated_tiles
from rs_engine.selection.drift import reference_pipeline
from rs_engine.selection.loading import load_model
from rs_engine.system import libraries
from support import graphs
from support.graphs import largest_difference, picture, reference

pytestmark = pytest.mark.gpu
INT8_LAYERS = {graphs.srvgg: 1, graphs.dense: 5, graphs.stacked: 4, "compact": 16, "tiny": 8}


@pytest.fixture(params=["fused", "portable", "cuda", "tensorrt"])
def backend(request, monkeypatch):
    if request.param == "cuda":
        if "CUDAExecutionProvider" not in libraries.onnxruntime().get_available_providers():
            pytest.skip("this ONNX Runtime has no CUDA")
        return "cuda"
    if request.param == "tensorrt":
        if not (libraries.installed("tensorrt") or libraries.installed("tensorrt_rtx")):
            pytest.skip("no TensorRT")
        return "tensorrt"
    if request.param == "portable":
        monkeypatch.setattr(launches, "HOPPER", None)
        monkeypatch.setattr(launches, "SETTINGS", launches.SETTINGS[:1])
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


@pytest.mark.parametrize("model", ["compact", "tiny"])
def test_ready_models_whole_and_in_batched_tiles(backend, model):
    frame = picture(333, 517)
    expected = np.rint(reference(READY_MODELS[model], frame))
    for tile in (None, 96):
        with Engine(model, backend=backend, tile=tile) as engine:
            result = engine(frame)
            if backend == "fused":  # a kernel that failed its check would have been replaced
                with engine.runner.using_plan() as plan:
                    assert plan.kernels.hopper == (Device.find(0).capability == launches.HOPPER)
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
    with pytest.raises(DriftError, match="infinity"):
        Engine(path, backend=backend, precision="fp16")


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_cuda_takes_what_fused_cannot(backend, tmp_path):
    path, frame = graphs.write(tmp_path, graphs.uncovered), picture(65, 67)
    with Engine(path) as engine:
        assert engine.backend in ("tensorrt", "cuda")
        assert largest_difference(engine(frame), reference(path, frame)) < 1


@pytest.mark.parametrize("backend", ["fused", "portable", "tensorrt"], indirect=True)
@pytest.mark.parametrize("model", INT8_LAYERS)
def test_int8_computes_what_the_graph_defines(backend, tmp_path, model):
    path = model if model in READY_MODELS else graphs.write_int8(graphs.write(tmp_path, model))
    exact = reference_pipeline(load_model(path, "int8"))
    for tile in (None, 96):
        with Engine(path, backend=backend, precision="int8", tile=tile) as engine:
            for frame in (*generated_tiles(1, 131, 203, 3), *generated_tiles(1, 9, 5, 3)):
                assert psnr(engine(frame), exact.start(frame).result()) > 43
            with engine.runner.using_plan() as plan:
                assert plan.int8_layers() == INT8_LAYERS[model] or backend == "tensorrt"
                assert plan.int8_layers() != 0


def test_the_portable_kernel_is_tuned(monkeypatch, empty_cache):
    monkeypatch.setattr(launches, "HOPPER", None)
    frame = picture(65, 67)
    with Engine("tiny", backend="fused") as engine:
        assert largest_difference(engine(frame), reference(READY_MODELS["tiny"], frame)) < 1


def test_the_cloud_model(backend):
    (frame,) = generated_tiles(1, 131, 203, 3)
    with Engine("cloud_gan", backend=backend, precision="fp16") as engine:
        chances = engine.pipeline.start(frame).result()
    assert psnr(chances, reference_pipeline(load_model("cloud_gan")).start(frame).result()) > 45


def test_torch_tensors_stay_on_the_gpu_and_in_order_on_their_stream():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this build of torch has no GPU")
    frame, stream = picture(333, 517), torch.cuda.Stream()
    with Engine("compact", bgr=True, output_scale=2) as engine, torch.cuda.stream(stream):
        tensor = torch.tensor(frame, device="cuda")
        out = torch.empty((666, 1034, 3), dtype=torch.uint8, device="cuda")
        future = engine.submit(255 - tensor, out=out, stream=stream)
        inverted, plain = out.clone(), engine(tensor)
        assert future.result() is out
        assert largest_difference(plain.cpu().numpy(), engine(frame)) == 0
        assert largest_difference(inverted.cpu().numpy(), engine(255 - frame)) == 0
