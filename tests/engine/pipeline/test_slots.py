"""The GPU runner against the strict fake driver, with a plan that repeats each pixel."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from rs_engine import BackendError, InputError, NumericError
from rs_engine.backends.contract import MOST_GRAPHS
from rs_engine.config import DEFAULT_SLOTS as SLOTS
from rs_engine.cuda.stream import Stream
from rs_engine.pipeline.pipeline import Pipeline
from rs_engine.pipeline.runners.device import DeviceRunner
from rs_engine.pixels import Shape
from support.doubling import INFO, POISON, TILE, assert_doubled, doubled, open_runner
from support.fake_driver import Violation
from support.graphs import picture


@pytest.fixture
def pipeline(fake_gpu):
    with closing(open_runner(fake_gpu)) as runner:
        yield Pipeline(runner, INFO, TILE)


def frames(count, seed=0):
    random = np.random.default_rng(seed)
    return [picture(*random.integers(1, 90, 2), seed=i) for i in range(count)]


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("device_memory", [8 << 30, 1 << 20], ids=["pinned", "pool runs out"])
def test_mixed_frames_come_out_right_and_in_order(fake_gpu, batch, device_memory):
    fake_gpu.memory, sources = device_memory, frames(40)
    sources[5] = sources[5] / np.float32(255)
    with closing(open_runner(fake_gpu)) as runner:
        results = list(Pipeline(runner, INFO, Shape(batch, 32, 32)).map(sources))
        pinned = sum(
            len(block.data) for block in fake_gpu.blocks.values() if block.kind == "pinned"
        )
    assert_doubled(results, sources)
    assert device_memory > 1 << 20 or pinned < sum(result.nbytes for result in results) / 2


def test_steady_state_overlaps_and_allocates_nothing(fake_gpu, pipeline):
    frame = picture(20, 30)
    assert sum(1 for _ in pipeline.map([frame] * 10)) == 10
    fake_gpu.calls.clear()
    assert sum(1 for _ in pipeline.map([frame] * 20)) == 20
    assert fake_gpu.most_streams_busy == SLOTS
    assert not {"cuMemAlloc", "cuMemHostAlloc", "cuStreamBeginCapture"} & fake_gpu.calls.keys()
    assert set(fake_gpu.copies) == {("up", frame.size), ("down", 4 * frame.size), ("down", 4)}


def test_a_result_is_the_pinned_download_itself(fake_gpu, pipeline):
    result = pipeline.start(picture(50, 60)).result()
    assert fake_gpu.block_at(result.ctypes.data, result.nbytes).kind == "pinned"


def test_a_view_keeps_its_result_from_reuse_and_from_close(fake_gpu, pipeline):
    first = picture(20, 20)
    view = pipeline.start(first).result()[5:9]
    for seed in range(2, 9):
        pipeline.start(picture(20, 20, seed=seed)).result()
    pipeline.runner.close()
    assert np.array_equal(view, doubled(first)[5:9])
    assert len(fake_gpu.blocks) == 1


def test_the_caller_may_reuse_its_frame_buffer(pipeline):
    sources, buffer = [picture(40, 40, seed=i) for i in range(8)], np.empty((40, 40, 3), np.uint8)
    assert_doubled(pipeline.map(np.copyto(buffer, frame) or buffer for frame in sources), sources)


def test_an_abandoned_map_harms_nothing(pipeline):
    sources = [picture(20, 20, seed=i) for i in range(8)]
    next(pipeline.map(sources))
    gc.collect()
    assert_doubled(pipeline.map(sources[::-1]), sources[::-1])


def test_frames_before_a_bad_one_are_delivered(pipeline):
    sources, results = frames(4), []
    with pytest.raises(InputError):
        results.extend(pipeline.map([*sources, None]))
    assert_doubled(results, sources)


def test_an_overflow_fails_its_own_frame_alone(pipeline):
    bad, sources = pipeline.start(np.full((9, 9, 3), POISON, np.uint8)), frames(6)
    assert_doubled(pipeline.map(sources), sources)
    with pytest.raises(NumericError):
        bad.result()


@pytest.mark.parametrize("pinned", [True, False])
def test_a_frame_that_has_failed_writes_nothing_later(pipeline, pinned):
    frame = picture(20, 100)
    frame[:, :40] = POISON
    out = (pipeline.runner.empty if pinned else np.zeros)((40, 200, 3), np.dtype(np.uint8))
    with pytest.raises(NumericError):
        pipeline.start(frame, out=out).result()
    out[:] = 1
    assert_doubled(pipeline.map(frames(4)), frames(4))
    assert (out == 1).all()


def test_a_thread_that_waits_for_the_gpu_holds_up_no_other(pipeline, monkeypatch):
    first, genuine = pipeline.start(picture(9, 9)), Stream.synchronise
    waiting, started = threading.Event(), threading.Event()

    def slow(stream):
        if threading.current_thread() is not threading.main_thread():
            waiting.set()
            assert started.wait(30)
        genuine(stream)

    monkeypatch.setattr(Stream, "synchronise", slow)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(first.result)
        waiting.wait(30)
        second = pipeline.start(picture(9, 9, seed=2)).result()
        started.set()
    assert_doubled([result.result(), second], [picture(9, 9), picture(9, 9, seed=2)])


def test_threads_share_the_slots(pipeline):
    sources = frames(32)
    with ThreadPoolExecutor(8) as pool:
        assert_doubled(pool.map(lambda frame: pipeline.start(frame).result(), sources), sources)


def test_the_hosts_own_context_is_restored(fake_gpu):
    fake_gpu.contexts.append("the host's")
    with closing(open_runner(fake_gpu)) as runner:
        Pipeline(runner, INFO, TILE).start(picture(9, 9)).result()
        assert fake_gpu.contexts == ["the host's"]


def test_a_shape_that_comes_once_is_not_captured(fake_gpu, pipeline):
    sources = [picture(4, width) for width in range(1, 30)]
    assert_doubled(pipeline.map(sources), sources)
    assert not fake_gpu.calls["cuStreamBeginCapture"]


def test_graphs_are_bounded(fake_gpu, pipeline):
    for width in range(32, 0, -1):
        list(pipeline.map([picture(4, width)] * (SLOTS + 1)))
    live = fake_gpu.calls["cuGraphInstantiate"] - fake_gpu.calls["cuGraphExecDestroy"]
    assert live == SLOTS * MOST_GRAPHS


def test_a_capture_that_another_thread_spoils_is_made_later(fake_gpu, pipeline):
    fake_gpu.captures_to_spoil, sources = 2, [picture(9, 9, seed=i) for i in range(3 * SLOTS)]
    assert_doubled(pipeline.map(sources), sources)
    assert fake_gpu.calls["cuGraphInstantiate"] == SLOTS


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "cuMemAlloc",
        "cuMemHostAlloc",
        "cuStreamCreate",
        "cuGraphInstantiate",
        "cuGraphLaunch",
        "cuMemcpy2DAsync",
    ],
)
def test_a_failing_driver_call_is_reported_and_leaks_nothing(fake_gpu, call):
    sources, errors = frames(2) * 3, []
    for nth in (1, 2, 3):
        fake_gpu.calls.clear()
        fake_gpu.fail = {call: nth}
        try:
            with closing(open_runner(fake_gpu)) as runner:
                assert_doubled(Pipeline(runner, INFO, TILE).map(sources), sources)
        except BackendError as error:
            errors.append(str(error))
    assert errors
    assert set(errors) == {f"{call} failed with CUDA_ERROR_OUT_OF_MEMORY"}


def test_the_fake_catches_a_missing_wait(pipeline, monkeypatch):
    monkeypatch.setattr(Stream, "wait_for", lambda *_: None)
    with pytest.raises(Violation, match="race"):
        list(pipeline.map([picture(9, 9)] * 3))


def test_the_fake_catches_a_buffer_reused_too_early(pipeline, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(DeviceRunner, "_finish", lambda *_: None)
        waits = [pipeline.start(picture(9, 9, seed=i)) for i in range(SLOTS + 1)]
    with pytest.raises(Violation, match="too early"):
        waits[-1].result()


def test_the_fake_catches_a_leak_and_a_wrong_context(fake_gpu, pipeline):
    with pytest.raises(Violation, match="leaked"):
        fake_gpu.assert_clean()
    with pytest.raises(Violation, match="wrong context"):
        Stream()
