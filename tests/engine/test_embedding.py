import asyncio
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures import TimeoutError as Timeout
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from PIL import Image

from rs_engine import BackendError, DroppedError, Engine, InputError, OutputError
from rs_engine.backends.cpu import CpuPlan
from rs_engine.config import EngineConfig
from rs_engine.pictures.metrics import psnr
from support import graphs
from support.graphs import largest_difference, picture

FRAME = picture(40, 56)


def exact(model="tiny", **options):
    return Engine(model, backend="cpu", precision="fp32", **options)


@pytest.fixture
def gate(monkeypatch):
    """Holds the network until it is opened."""
    genuine, entered, opened = CpuPlan.run, threading.Event(), threading.Event()

    def run(plan, batch):
        entered.set()
        assert opened.wait(30)
        return genuine(plan, batch)

    monkeypatch.setattr(CpuPlan, "run", run)
    yield entered, opened
    opened.set()


def test_eight_threads_get_what_one_does(engine):
    frames = [picture(20 + i % 3, 24, seed=i) for i in range(24)]
    ways = [engine, lambda frame: engine.submit(frame).result(), lambda f: next(engine.map([f]))]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda i: ways[i % 3](frames[i]), range(24)))
    assert all(np.array_equal(result, engine(f)) for result, f in zip(results, frames, strict=True))


def test_a_submitted_frame_may_be_reused_and_its_result_awaited(engine):
    async def main():
        buffer, futures = FRAME.copy(), []
        for _ in range(6):
            futures.append(engine.submit(buffer))
            np.invert(buffer, out=buffer)
        return await asyncio.gather(*futures)

    results = asyncio.run(main())
    assert np.array_equal(results, [engine(FRAME), engine(~FRAME)] * 3)
    assert isinstance(engine.submit(FRAME, roi=(0, 0, 99, 1)).exception(), InputError)


def test_a_full_queue_drops_its_oldest_and_counts_it(gate):
    with exact(queue_size=2, drop_frames=True) as engine:
        futures = [engine.submit(FRAME)]
        gate[0].wait()
        futures += [engine.submit(FRAME) for _ in range(5)]
        gate[1].set()
    assert [isinstance(f.exception(), DroppedError) for f in futures] == [0, 1, 1, 1, 0, 0]
    stats = engine.stats
    assert (stats.frames, stats.dropped) == (3, 3)
    assert 0 < stats.p50 <= stats.p95 <= stats.p99
    with pytest.raises(BackendError, match="closed"):
        engine.submit(FRAME)


def test_a_full_queue_otherwise_makes_the_caller_wait(gate):
    with exact(queue_size=1) as engine, ThreadPoolExecutor(1) as caller:
        engine.submit(FRAME)
        gate[0].wait()
        second, third = engine.submit(FRAME), caller.submit(engine.submit, FRAME)
        with pytest.raises(Timeout):
            third.result(timeout=0.2)
        assert second.cancel()
        gate[1].set()
        assert third.result().result().shape == (160, 224, 3)
    assert engine.stats.frames == 2


def test_a_forgotten_engine_finishes_its_frame_and_frees_its_thread():
    before = set(threading.enumerate())
    engine = exact()
    future, gone = engine.submit(FRAME), weakref.ref(engine)
    (thread,) = set(threading.enumerate()) - before
    del engine
    thread.join(30)
    assert (future.result().shape, gone(), thread.is_alive()) == ((160, 224, 3), None, False)


@pytest.mark.parametrize("frame", [FRAME, FRAME[..., 0], FRAME.astype(np.uint16) * 99])
@pytest.mark.parametrize("step", [1, 2], ids=["packed", "strided"])
def test_out_is_filled_and_returned(engine, frame, step):
    out = np.zeros((160, 224 * step, *frame.shape[2:]), frame.dtype)[:, ::step]
    assert engine(frame, out=out) is out
    assert np.array_equal(out, engine(frame))
    with pytest.raises(OutputError, match=r"out must be \(160, 224"):
        engine(frame, out=out[1:])


@pytest.mark.parametrize("model", ["tiny", "cloud_gan"])
def test_a_moving_region_is_that_part_of_the_whole(model):
    engine, random = exact(model, tile=40 if model == "tiny" else None), np.random.default_rng(0)
    frame, scale = picture(70, 90), engine.info.scale
    whole = engine.pipeline.start(frame).result()
    for _ in range(12):
        left, top = random.integers(0, (90, 70))
        width, height = random.integers(1, (91 - left, 71 - top))
        part = whole[scale * top : scale * (top + height), scale * left : scale * (left + width)]
        assert (
            largest_difference(
                engine.pipeline.start(frame, roi=(left, top, width, height)).result(), part
            )
            <= 1
        )


@pytest.mark.slow
@pytest.mark.parametrize("build", [None, graphs.dense, graphs.awkward])
def test_bgr_is_rgb_reversed(tmp_path, build):
    model = graphs.write(tmp_path, build) if build else "tiny"
    assert (
        largest_difference(exact(model, bgr=True)(FRAME[..., ::-1])[..., ::-1], exact(model)(FRAME))
        <= 1
    )


def test_conventions_hold_in_int8_and_for_clouds_and_leave_files_alone(tmp_path, engine):
    both = Engine("tiny", backend="cpu", precision="int8", bgr=True, output_scale=2)
    assert psnr(both(FRAME[..., ::-1])[..., ::-1], exact(output_scale=2)(FRAME)) > 40
    clouds = [exact("cloud_gan", bgr=bgr) for bgr in (False, True)]
    assert (
        largest_difference(
            clouds[0].pipeline.start(FRAME).result(),
            clouds[1].pipeline.start(FRAME[..., ::-1]).result(),
        )
        <= 1
    )
    Image.fromarray(FRAME).save(tmp_path / "in.png")
    exact(bgr=True).process(tmp_path / "in.png", tmp_path / "out.png")
    assert np.array_equal(Image.open(tmp_path / "out.png"), engine(FRAME))


@pytest.mark.parametrize(("build", "scale"), [(None, 2), (None, 1), (graphs.dense, 1)])
def test_a_smaller_output_scale_is_the_mean_of_the_full_one(tmp_path, build, scale):
    model, frame = graphs.write(tmp_path, build) if build else "tiny", FRAME // 2 + 64
    full = exact(model)(frame)
    expected = full.reshape(40 * scale, -1, 56 * scale, len(full) // (40 * scale), 3).mean((1, 3))
    assert largest_difference(exact(model, output_scale=scale)(frame), expected) <= 1.5
    with pytest.raises(InputError, match="output scale"):
        exact(model, output_scale=5)


def two_shuffles(g):
    return g.shuffle(g.last(g.shuffle(g.conv("x", 3, 16), 2), 4, 12), 2)


@pytest.mark.parametrize(("build", "bgr"), [(None, False), (None, True), (two_shuffles, False)])
def test_a_scale_that_does_not_divide_is_the_mean_over_each_pixel(tmp_path, build, bgr):
    model, frame = graphs.write(tmp_path, build) if build else "tiny", FRAME // 2 + 64
    fine = exact(model, bgr=bgr)(frame).repeat(3, 0).repeat(3, 1)
    expected = fine.reshape(120, 4, 168, 4, 3).mean((1, 3))
    assert largest_difference(exact(model, bgr=bgr, output_scale=3)(frame), expected) <= 1


def test_a_memory_limit_shrinks_the_tile_or_is_refused(engine):
    assert exact(memory_limit=20 << 20).tile < engine.tile
    with pytest.raises(InputError, match="memory limit"):
        exact(memory_limit=1000)


def test_it_prints_nothing_and_changes_no_setting():
    script = """
import logging, os, signal, numpy, rs_engine
def settings():
    return dict(os.environ), numpy.geterr(), logging.root.handlers[:], signal.getsignal(2)
before = settings()
engines = [rs_engine.Engine(name, backend="cpu") for name in ("tiny", "compact")]
[engine.submit(numpy.zeros((4, 4), "uint8")) for engine in engines]
logging.getLogger("rs_engine.selection.search").warning("a warning")
assert settings() == before
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


def test_keywords_and_a_config_are_the_same_settings(doubler):
    config = EngineConfig("tiny", backend="cpu", precision="fp32")
    assert Engine(config, output_scale=2).config == doubler.config
    with pytest.raises(FrozenInstanceError):
        doubler.config.bgr = True


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_child_is_told_to_open_its_own_engine():
    script = """
import os, signal, sys, numpy, rs_engine
frame, engine = numpy.zeros((8, 8, 3), "uint8"), rs_engine.Engine("tiny", backend="cpu")
engine.submit(frame).result()
if os.fork() == 0:
    signal.alarm(60)
    for use in (engine, engine.submit, lambda _: engine.warmup(8, 8), lambda _: engine.opened):
        try:
            use(frame)
        except rs_engine.BackendError as error:
            print(error)
    engine.close()
    print(rs_engine.Engine("tiny", backend="cpu").submit(frame).result().shape, flush=True)
    os._exit(0)
assert os.wait()[1] == 0 and engine(frame).shape == (32, 32, 3)
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert (said.count(b"open it in the child"), said.split(b"\n")[-2]) == (4, b"(32, 32, 3)")
