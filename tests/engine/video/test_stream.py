"""Stream from Python: the region, the size, several sinks, segments and pipes."""

import os
import signal
import socket
import subprocess
import sys
import threading
from fractions import Fraction

import av
import numpy as np
import pytest

from rs_engine import EngineError, InputError, OutputError
from rs_engine.video import Sink, Stream, muxer, writer
from rs_engine.video.colour import Colour
from rs_engine.video.viewport import Box, Viewport
from support.graphs import largest_difference
from support.links import free_port, until
from support.videos import (
    add_video,
    number_in,
    put,
    read,
    sending,
    stream,
    streaming,
    with_tracks,
    write_video,
)

RAMP = np.zeros((32, 48, 3), np.uint8) + np.arange(0, 240, 5, dtype=np.uint8)[:, None]


def numbers_in(path):
    return [number_in(picture) for picture in read(path).pictures]


def ramps(path, count, **facts):
    with av.open(path, "w") as container:
        video = add_video(container, **facts)
        for i in range(count):
            put(container, video, RAMP, 40 * i)
        container.mux(video.encode())
    return path


def test_the_region_moves_and_changes_size_while_the_output_keeps_its_own(tmp_path):
    seen = []

    def steer(frame):
        seen.append(frame)
        job.region = (30, 10, 6, 8) if len(seen) < 5 else None

    source, out = ramps(tmp_path / "in.mkv", 10), tmp_path / "out.mp4"
    job = Stream(source, out, model="tiny", region=(0, 0, 24, 16), on_frame=steer)
    assert job.run().frames == 10
    regions = [(0, 0, 24, 16), (26, 10, 12, 8), (0, 0, 48, 32)]
    assert list(dict.fromkeys(frame.region for frame in seen)) == regions
    for frame, written in zip(seen, read(out).pictures, strict=True):
        left, _, width, _ = frame.region
        expected = 5 * (left + (np.arange(96) + 0.5) * width / 96 - 0.5)
        for pixels in (frame.rgb(), written.to_ndarray(format="rgb24")):
            assert pixels.shape == (64, 96, 3)
            assert np.abs(pixels[32, 8:-8, 1] - expected[8:-8]).mean() < 2
    with pytest.raises(InputError, match="does not lie inside"):
        job.region = (40, 0, 12, 8)


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        ((0, 0, 2, 2), (0, 0, 4, 2)),
        ((1270, 0, 10, 720), (0, 0, 1280, 720)),
        ((9, 9, 320, 180), (8, 8, 320, 180)),
    ],
)
def test_a_new_region_takes_the_outputs_shape(asked, given):
    viewport = Viewport(Box(0, 0, 1280, 720), (0, 0, 320, 180), 4)
    viewport.move(asked)
    assert (viewport.region, viewport.size) == (given, (720, 1280))


@pytest.mark.parametrize(
    ("shape", "rotation", "size"), [(1, 0, (100, 66)), (2, 0, (50, 34)), (1, 90, (80, 54))]
)
def test_size_fits_a_screen_as_a_player_would_show_it(tmp_path, shape, rotation, size):
    with av.open(tmp_path / "in.mp4", "w") as container:
        video = add_video(container, sample_aspect_ratio=Fraction(shape))
        video.set_display_rotation(rotation)
        put(container, video, RAMP, 0)
        container.mux(video.encode())
    stream(tmp_path / "in.mp4", tmp_path / "out.mp4", "--size", "100x80")
    (picture,) = read(tmp_path / "out.mp4").pictures
    assert (picture.width, picture.height) == size


def test_420_never_passes_through_rgb_even_for_an_odd_region(tmp_path, monkeypatch, engine):
    monkeypatch.delattr(Colour, "to_rgb")
    stream(ramps(tmp_path / "in.mkv", 1), tmp_path / "out.mkv", "--roi", "21,3,15,9")
    result = read(tmp_path / "out.mkv").pictures[0].to_ndarray(format="rgb24")
    assert np.abs(result - engine(RAMP, roi=(21, 3, 15, 9)).astype(float)).mean() < 2
    assert largest_difference(result, engine(RAMP, roi=(21, 3, 15, 9))) < 8


def test_sinks_that_agree_share_an_encoder_and_each_gets_every_track(tmp_path):
    source, paths = with_tracks(tmp_path / "in.mkv", sound=True), ["a.mp4", "b.mkv", "c.ts", "d.ts"]
    *same, other = paths = [tmp_path / name for name in paths]
    job = Stream(source, *same, Sink(other, codec="libx265"), model="tiny")
    assert [(sink.frames, sink.lost) for sink in job.run().sinks] == [(8, 0)] * 4
    assert job.description.endswith("by libx264 and libx265")
    for path in paths:
        assert numbers_in(path) == list(range(8))
        assert len(read(path).audio) == len(read(source).audio)


def test_a_sink_that_fails_is_named_and_the_others_are_whole(tmp_path):
    source, closed = write_video(tmp_path / "in.mkv"), free_port(socket.SOCK_STREAM)
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match=r"tcp://.*refused.*; cannot write .*out.ts \(.*exists"):
        stream(source, f"tcp://127.0.0.1:{closed}", tmp_path / "file/out.ts", tmp_path / "out.mp4")
    assert numbers_in(tmp_path / "out.mp4") == list(range(6))
    with pytest.raises(OutputError, match="refused"):
        stream(source, f"tcp://127.0.0.1:{closed}")


@pytest.mark.slow
def test_a_sink_that_stalls_holds_up_no_other_and_resumes_at_a_keyframe(tmp_path, monkeypatch):
    flowing, write, keys = threading.Event(), muxer.Muxer.write, []

    def stalling(self, track, packet):
        if self._container.format.name == "rtp":
            flowing.wait()
            keys.append(packet.is_keyframe)
        write(self, track, packet)

    monkeypatch.setattr(muxer.Muxer, "write", stalling)
    monkeypatch.setattr(writer, "_MOST_DELAY", 0.2)
    with socket.socket(type=socket.SOCK_DGRAM) as link:
        link.bind(("127.0.0.1", 0))
        into, onto = ("127.0.0.1", free_port()), link.getsockname()[1]
        sinks = Sink(f"rtp://127.0.0.1:{onto}", bare_rtp=True), tmp_path / "out.ts"
        job = Stream(f"udp://127.0.0.1:{into[1]}", *sinks, model="tiny", give_up=60)
        with sending(lambda data: link.sendto(data, into), 3), job:
            try:
                until(lambda: job.stats.sinks[0].lost and job.stats.sinks[1].frames > 10)
                assert job.stats.sinks[0].frames == 0
            finally:
                flowing.set()
            until(lambda: job.stats.sinks[0].frames > 2)
    assert keys[:2] == [True, True]
    assert numbers_in(tmp_path / "out.ts") == [3] * job.stats.frames


@pytest.mark.parametrize("suffix", [".mp4", ".ts"])
def test_segments_play_alone_and_hold_every_frame(tmp_path, suffix):
    source, out = (
        write_video(tmp_path / "in.mkv", 60, height=16, width=16),
        tmp_path / f"%d{suffix}",
    )
    (stale := tmp_path / f"%d_0007{suffix}").touch()
    with pytest.raises(OutputError, match=r"_0007.* exists"):
        stream(source, out, "--segment", 1)
    stream(source, out, "--segment", 1, "--overwrite")
    segments = sorted(tmp_path.glob(f"*{suffix}"))
    assert [numbers_in(path) for path in segments] == [
        [i % 20 for i in range(first, min(60, first + 25))] for first in (0, 25, 50)
    ]
    assert not stale.exists()
    assert read(segments[2]).times[0] == (2 if suffix == ".ts" else 0)


@pytest.mark.slow
def test_pipes_keep_every_frame_and_carry_nothing_else(tmp_path):
    source = with_tracks(tmp_path / "in.ts", telemetry=True)
    script = "from rs_engine.cli.stream import main; main()"
    command = [sys.executable, "-c", script, "-", "-", "--model", "tiny"]
    done = subprocess.run(command, input=source.read_bytes(), capture_output=True, check=True)
    (tmp_path / "out.ts").write_bytes(done.stdout)
    assert set(done.stdout[::188]) == {0x47}
    assert b"wrote 8 frames" in done.stderr
    assert numbers_in(tmp_path / "out.ts") == list(range(8))
    assert read(tmp_path / "out.ts").data == read(source).data


def test_a_callback_may_stop_it_or_fail(tmp_path):
    source = write_video(tmp_path / "in.mkv", 60, height=16, width=16)
    job = Stream(source, tmp_path / "out.mp4", model="tiny", on_frame=lambda _: job.stop())
    assert 1 <= job.run().frames == len(numbers_in(tmp_path / "out.mp4")) < 60
    with pytest.raises(InputError, match="runs once"):
        job.start()
    with pytest.raises(ZeroDivisionError):
        Stream(source, model="tiny", on_frame=lambda _: 1 / 0).run()
    until(lambda: not [t for t in threading.enumerate() if t.name.startswith("rs-stream")])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["out.ts", "--size", "1080p"], "WIDTHxHEIGHT"),
        (["out.ts", "--size", "0x0"], "at least 2"),
        (["out.ts", "--bare-rtp"], "needs a sink of rtp://"),
        (["null", "--segment", "5"], "needs a file"),
        (["out.ts", "./out.ts"], "named twice"),
        (["out.webm", "--codec", "libx264"], "webm does not take"),
    ],
)
def test_what_cannot_be_done_is_refused_up_front(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EngineError, match=cause):
        stream(write_video(tmp_path / "in.mkv", 1), *arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["in.mkv"]


def test_the_old_recording_stays_until_there_is_a_new_frame(tmp_path, monkeypatch):
    monkeypatch.setattr("rs_engine.video.source.SILENT_SECONDS", 0.1)
    old = write_video(tmp_path / "out.mkv").read_bytes()
    with pytest.raises(InputError, match="no signal"):
        stream(
            f"udp://127.0.0.1:{free_port()}", tmp_path / "out.mkv", "--overwrite", "--give-up", 0
        )
    assert (tmp_path / "out.mkv").read_bytes() == old


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="these are POSIX's signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGHUP"])
def test_a_file_that_is_killed_plays_or_is_not_there(tmp_path, name):
    once_it_is_being_written = (
        "import os, signal, rs_engine.video.muxer as m; write = m.Muxer.write\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"  # the suite may be under nohup
        f"m.Muxer.write = lambda *a: (write(*a), os.kill(os.getpid(), {getattr(signal, name):d}))"
    )
    source, out = write_video(tmp_path / "in.mp4", 400, height=16, width=16), tmp_path / "out.mp4"
    with streaming(source, out, before=once_it_is_being_written) as job:
        job.communicate()
    if name == "SIGKILL":
        assert (job.returncode, out.exists()) == (-9, False)
    else:
        assert (job.returncode, numbers_in(out)[:3]) == (130, [0, 1, 2])


@pytest.mark.slow
def test_a_live_recording_plays_while_it_is_still_being_written(tmp_path):
    """As it is then, a kill would leave it."""
    paths, seen = [tmp_path / f"out{suffix}" for suffix in (".mp4", ".mkv", ".ts")], []
    with socket.socket(type=socket.SOCK_DGRAM) as link:
        into = "127.0.0.1", free_port()
        sinks = [Sink(path, drop_unsupported=True) for path in paths]
        job = Stream(f"udp://127.0.0.1:{into[1]}", *sinks, model="tiny", on_frame=seen.append)
        with sending(lambda data: link.sendto(data, into), 3), job:
            until(lambda: len(seen) > 5 and seen[-1].seconds - seen[0].seconds > 2.5)
            count = len(seen)
            until(lambda: min(sink.frames for sink in job.stats.sinks) >= count)
            found = [read(path) for path in paths]
    due = sum(frame.seconds < seen[count - 1].seconds - 2 for frame in seen)
    assert min(len(recording.pictures) for recording in found) >= due > 0
