import os
import random
import subprocess
import sys

import numpy as np
import pytest
import rasterio

from rs_engine import InputError, OutputError
from rs_engine.files.read.scene import Scene
from support.graphs import picture
from support.rasters import files_in, pixels, upscaled_pixels, write

FRAME = picture(200, 300) * np.tri(200, 300, 150, dtype=np.uint8)[..., None]
# Each line of input is one run, which a forked child makes. It dies at that many disk events.
KILLER = """
import os, sys
import rs_engine.files.jobs.blocks, rs_engine.files.jobs.process
from rs_engine import Engine
rs_engine.files.jobs.blocks._BLOCK_SIDES = (64, 64)
for line in sys.stdin:
    if not (child := os.fork()):
        engine, left = Engine("tiny", backend="cpu", precision="fp32"), [int(line)]
        def audit(event, _):
            if event in ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir"):
                left[0] -= 1
                left[0] or os.kill(os.getpid(), 9)
        sys.addaudithook(audit)
        engine.process(sys.argv[1], sys.argv[2], cog=sys.argv[3] == "cog")
        os._exit(0)
    print(os.waitpid(child, 0)[1], flush=True)
"""


def stop_after(share):
    def progress(fraction):
        if fraction > share:
            raise KeyboardInterrupt

    return progress


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.parametrize("layout", ["cog", "plain"])
def test_a_run_killed_at_random_moments_gives_the_same_file(source, layout):
    write(source, FRAME, nodata=0)
    whole, target, moments = (
        source.with_name("whole.tif"),
        source.with_name("out.tif"),
        random.Random(0),
    )
    subprocess.run(
        [sys.executable, "-c", KILLER, source, whole, layout],
        input=b"-1\n",
        check=True,
        capture_output=True,
    )
    command, kills = [sys.executable, "-c", KILLER, source, target, layout], 0
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as runs:
        while not target.exists():
            print(moments.randrange(20, 40 + 25 * kills), file=runs.stdin, flush=True)
            assert runs.stdout.readline().strip() == "9" or target.exists()
            kills += 1
        runs.stdin.close()
    assert kills > 4
    assert target.read_bytes() == whole.read_bytes()


@pytest.mark.parametrize("name", ["out.tif", "out.png"])
def test_finished_blocks_are_not_made_again(engine, source, small_blocks, inferred, name):
    expected = upscaled_pixels(engine, write(source, picture(500, 40)), f"whole{name[3:]}")
    with pytest.raises(KeyboardInterrupt):
        engine.process(source, source.with_name(name), progress=stop_after(0.8))
    assert not source.with_name(name).exists()
    inferred.clear()
    assert np.array_equal(upscaled_pixels(engine, source, name), expected)
    assert len(inferred) == 1
    assert not list(source.parent.glob(".*"))


@pytest.mark.parametrize("change", ["input", "settings"])
def test_blocks_of_another_run_are_dropped(engine, source, small_blocks, change):
    with pytest.raises(KeyboardInterrupt):
        engine.process(write(source, FRAME), source.with_name("out.tif"), progress=stop_after(0.8))
    if change == "input":
        write(source, ~FRAME)
    options = {"bands": (3, 2, 1)} if change == "settings" else {}
    resumed = upscaled_pixels(engine, source, **options)
    assert np.array_equal(resumed, upscaled_pixels(engine, source, "whole.tif", **options))
    assert files_in(source.parent) == ["in.tif", "out.tif", "whole.tif"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("share", "cog", "blocks_left"),
    [(0.05, True, 6), (0.99, True, 0), (0.05, False, 6), (0.9, False, 2), (0.9999, False, 0)],
)
def test_a_disk_that_fills_leaves_nothing_finished(
    engine, source, small_blocks, inferred, share, cog, blocks_left
):
    resource = pytest.importorskip("resource")
    expected = upscaled_pixels(engine, write(source, FRAME), cog=cog)
    size, limits = (
        source.with_name("out.tif").stat().st_size,
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * size), limits[1]))
    try:
        with pytest.raises(OutputError, match=r"cannot write .*full\.tif"):
            engine.process(source, source.with_name("full.tif"), cog=cog)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(path.name for path in source.parent.glob("[!.]*")) == ["in.tif", "out.tif"]
    inferred.clear()
    engine.process(source, source.with_name("full.tif"), cog=cog)
    assert bool(inferred) == bool(blocks_left)
    assert len(inferred) <= blocks_left
    with rasterio.open(source.with_name("full.tif")) as result:
        assert np.array_equal(pixels(result), expected)


def test_a_read_error_that_passes_costs_no_finished_block(
    engine, source, small_blocks, inferred, monkeypatch
):
    expected, genuine = (
        upscaled_pixels(engine, write(source, picture(500, 40)), "a.tif"),
        Scene.read,
    )

    def read(scene, window=None, *rest):
        if window and 300 < window.row_off < 499:
            raise InputError("the mount is gone")
        return genuine(scene, window, *rest)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="mount"):
        patch.setattr(Scene, "read", read)
        engine.process(source, source.with_name("out.tif"))
    inferred.clear()
    assert np.array_equal(upscaled_pixels(engine, source), expected)
    assert 1 <= len(inferred) < 4


def test_a_second_run_with_the_same_output_is_refused(engine, source):
    refusals = []

    def second_run(_):
        with pytest.raises(OutputError, match="another run is writing") as refusal:
            engine.process(source, source.with_name("out.tif"), overwrite=True)
        refusals.append(refusal)

    engine.process(write(source, picture(9, 9)), source.with_name("out.tif"), progress=second_run)
    assert refusals
    assert files_in(source.parent) == ["in.tif", "out.tif"]


def test_a_plain_geotiff_needs_no_more_disk_than_its_size(
    engine, source, small_blocks, monkeypatch
):
    genuine, peaks = os.fsync, []

    def fsync(file):
        peaks.append(sum(p.stat().st_size for p in source.parent.glob(".*/**/*") if p.is_file()))
        genuine(file)

    monkeypatch.setattr(os, "fsync", fsync)
    engine.process(write(source, FRAME), source.with_name("out.tif"))
    assert 1 <= max(peaks) / source.with_name("out.tif").stat().st_size < 1.01
