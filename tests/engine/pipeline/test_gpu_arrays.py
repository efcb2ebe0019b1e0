"""Frames that stay on the GPU, against the fake driver."""

import runpy
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from rs_engine import Engine, EngineError, InputError, NumericError
from rs_engine.models.files import READY_MODELS
from rs_engine.pipeline.pending import Pending
from rs_engine.pipeline.pipeline import Pipeline
from rs_engine.pipeline.submission import Queue
from support import graphs
from support.graphs import largest_difference, picture, reference

FRAME = picture(5, 9)


@pytest.fixture
def path(tmp_path):
    return graphs.write(tmp_path, graphs.srvgg)


@pytest.fixture(params=[True, False], ids=["its own context", "the primary context"])
def host(fake_gpu, request):
    from support.gpu_host import Host

    with closing(Host(fake_gpu, own_context=request.param)) as opened:
        yield opened


def pixels_moved_by_the_host(driver):
    return [size for way, size in driver.copies if way != "across" and size > 4]


@pytest.mark.slow
@pytest.mark.parametrize("named_by", ["the call", "the array"])
def test_work_is_ordered_on_the_callers_stream(host, path, named_by):
    frame, out = host.GpuArray(FRAME.shape, np.uint8), host.GpuArray((12, 16, 3), np.uint8)
    if named_by == "the array":
        frame.facts["stream"] = out.facts["stream"] = host.stream
    stream, before = host.stream if named_by == "the call" else None, list(host.driver.contexts)
    with Engine(path, backend="fused") as engine:
        results = []
        for pixels in (FRAME, ~FRAME):  # the same two buffers, with no wait on the host
            frame.set_async(pixels)
            future = engine.submit(frame, out=out, roi=(2, 1, 4, 3), stream=stream)
            results.append(out.get_async())
        host.synchronise()
        assert future.result() is out
    for result, pixels in zip(results, (FRAME, ~FRAME), strict=True):
        assert largest_difference(result, reference(path, pixels)[4:16, 8:24]) < 0.9
    assert (pixels_moved_by_the_host(host.driver), host.driver.contexts) == ([], before)


def test_a_dlpack_array_gives_one_of_its_own_kind(host, path):
    frame = host.DlPackArray((3, 70, 3), np.float32)
    frame.set_async(picture(3, 70) / np.float32(255))
    with Engine(path, backend="fused", tile=48) as engine:
        (result,) = engine.map([frame])
    assert type(result) is host.DlPackArray
    assert largest_difference(255 * result.pixels(), reference(path, picture(3, 70))) < 0.3
    assert not pixels_moved_by_the_host(host.driver)


def test_one_end_may_be_on_the_host(host, path):
    frame, out = host.GpuArray(FRAME.shape, np.uint8), host.GpuArray((20, 36, 3), np.uint8)
    frame.set_async(FRAME)
    with Engine(path, backend="fused") as engine:
        down = engine(frame, out=np.empty(out.shape, np.uint8), stream=host.stream)
        assert np.array_equal(engine(FRAME, out=out).pixels(), down)
    assert largest_difference(down, reference(path, FRAME)) < 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"typestr": "<u2"}, "uint8"),
        ({"shape": (5, 27)}, "height"),
        ({"strides": (9, 1, 45)}, "contiguous"),
    ],
)
def test_an_array_that_cannot_be_used_is_refused(host, path, facts, cause):
    frame = host.GpuArray(FRAME.shape, np.uint8)
    frame.facts |= facts
    with Engine(path, backend="fused") as engine, pytest.raises(EngineError, match=cause):
        engine(frame)


def test_a_cpu_engine_refuses_one(host, engine):
    with pytest.raises(InputError, match="runs on the CPU"):
        engine(host.GpuArray(FRAME.shape, np.uint8))


@pytest.mark.slow
def test_the_pycuda_example(host, monkeypatch):
    host.as_pycuda(monkeypatch)
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/pycuda_host.py"))
    (result,) = example["upscale"]([FRAME])
    assert largest_difference(result, reference(READY_MODELS["tiny"], FRAME)) < 0.9


@pytest.mark.slow
@pytest.mark.parametrize("build", [graphs.srvgg, graphs.wide])
def test_bgr_and_the_reduction_happen_on_the_device(fake_gpu, tmp_path, build):
    path = graphs.write(tmp_path, build)
    options = {"bgr": True, "output_scale": 2 if build is graphs.srvgg else 1}
    with Engine(path, backend="fused", **options) as engine:
        result = engine(FRAME)
    assert pixels_moved_by_the_host(fake_gpu) == [FRAME.size, result.size]
    assert (
        largest_difference(result, Engine(path, backend="cpu", precision="fp32", **options)(FRAME))
        <= 1
    )


def test_after_a_warmup_a_frame_allocates_and_captures_nothing(fake_gpu, path):
    with Engine(path, backend="fused") as engine:
        engine.warmup(9, 40, roi=(0, 0, 4, 4))
        before = fake_gpu.calls.copy()
        for left in (0, 11, 36):
            engine(picture(9, 40), roi=(left, 2, 4, 4))
        new = set(fake_gpu.calls - before)
    assert "cuGraphLaunch" in new
    assert not new & {"cuMemAlloc", "cuMemHostAlloc", "cuGraphInstantiate"}


def test_a_torch_tensor_is_ordered_on_torchs_current_stream(host, path, monkeypatch):
    cuda = SimpleNamespace(current_stream=lambda _: SimpleNamespace(cuda_stream=host.stream))
    frame = host.DlPackArray(FRAME.shape, np.uint8)
    out = host.DlPackArray((20, 36, 3), np.uint8)
    frame.device = out.device = "cuda:0"
    with Engine(path, backend="fused") as engine, monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=host.DlPackArray, cuda=cuda))
        patch.setattr(Pending, "wait", lambda _: None)  # only the stream may keep the order
        frame.set_async(FRAME)
        engine.submit(frame, out=out)
        result = out.get_async()
        host.synchronise()
    assert largest_difference(result, reference(path, FRAME)) < 0.9


def test_a_dlpack_array_with_no_known_stream_is_ready_when_submit_returns(host, path, monkeypatch):
    frame = host.DlPackArray(FRAME.shape, np.uint8)
    out = host.DlPackArray((20, 36, 3), np.uint8)
    frame.set_async(FRAME)
    monkeypatch.setattr(Queue, "put", lambda *_, **__: None)  # no other thread will wait for it
    with Engine(path, backend="fused") as engine:
        engine.submit(frame, out=out)
        assert largest_difference(out.pixels(), reference(path, FRAME)) < 0.9


@pytest.mark.slow
def test_overflow_is_run_again_for_host_arrays_and_raised_for_gpu_ones(host, tmp_path):
    path, frame = graphs.write(tmp_path, graphs.overflowing), host.GpuArray(FRAME.shape, np.uint8)
    frame.set_async(FRAME)
    with Engine(path) as engine:
        assert engine.precision == "fp16"
        assert largest_difference(engine(FRAME), reference(path, FRAME)) < 0.9
        with pytest.raises(NumericError, match="FP16 overflow"):
            engine(frame, stream=host.stream)


def test_a_frame_that_has_failed_writes_no_more_to_out(fake_gpu):
    from support import doubling

    frame, out = np.ones((32, 140, 3), np.uint8), np.zeros((64, 280, 3), np.uint8)
    frame[:, :32] = doubling.POISON  # the first of its five tiles
    pipeline = Pipeline(doubling.open_runner(fake_gpu), doubling.INFO, doubling.TILE)
    with closing(pipeline):
        with pytest.raises(NumericError):
            pipeline.start(frame, out=out).result()
        out.fill(0)
        pipeline.start(np.ones_like(frame)).result()
    assert not out.any()
