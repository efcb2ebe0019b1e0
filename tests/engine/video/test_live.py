"""Real streams on loopback, from a sender in this process."""

import signal
import socket
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction

import av
import numpy as np
import pytest

from rs_engine.system.redaction import without_secrets
from rs_engine.video.inbox import Inbox
from rs_engine.video.source import Frame, Passenger
from rs_engine.video.timeline import Timeline
from support.commands import assert_fails, run
from support.links import free_port
from support.videos import (
    add_video,
    number_in,
    numbered,
    put,
    put_data,
    read,
    sending,
    stream,
    streaming,
    with_tracks,
    write_video,
)  # fmt: skip

pytestmark = pytest.mark.slow

SLOW_MODEL = """
import time, rs_engine.backends.cpu as c
run = c.CpuPlan.run
c.CpuPlan.run = lambda *a: (time.sleep(0.1), run(*a))[1]
"""


def wait_for(path, number, count):
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        with suppress(av.FFmpegError, OSError, IndexError):
            if sum(number_in(picture) == number for picture in read(path).pictures) >= count:
                return
        time.sleep(0.2)
    pytest.fail(f"frames numbered {number} never came")


@contextmanager
def running(*arguments, before=""):
    with streaming(*arguments, before=before) as job:
        try:
            yield job
            job.send_signal(signal.SIGINT)
            job.said = "".join(job.communicate(timeout=60))
        finally:
            job.kill()
    assert job.returncode == 0, job.said


def test_udp_too_fast_then_restarted_at_another_size_with_losses(tmp_path):
    port, out = free_port(socket.SOCK_DGRAM), tmp_path / "out.ts"
    with socket.socket(type=socket.SOCK_DGRAM) as link:

        def send(data):
            link.sendto(data, ("127.0.0.1", port))

        with running(f"udp://127.0.0.1:{port}", out, "--give-up", 60, before=SLOW_MODEL) as job:
            with sending(send, 3):
                wait_for(out, 3, 14)
            with sending(send, 9, (48, 80), loss=0.05):
                wait_for(out, 9, 5)
    result = read(out)
    assert "keeping up with" in job.said
    assert "dropped 0" not in job.said
    assert {(picture.width, picture.height) for picture in result.pictures} == {(192, 128)}
    assert min(np.diff(result.times)) > 0
    first = [(when, int.from_bytes(data[1:], "big")) for when, data in result.data if data[0] == 3]
    assert set(np.diff([count for _, count in first])) == {1}, "telemetry is never dropped"
    assert len(first) > 1.5 * sum(number_in(picture) == 3 for picture in result.pictures)
    telemetry = {round(when, 2): data[0] for when, data in result.data}
    in_step = [telemetry.get(round(p.time, 2)) == 9 for p in result.pictures if number_in(p) == 9]
    assert np.mean(in_step) > 0.5


def test_a_link_that_drops_is_made_again_and_its_password_is_never_shown(tmp_path):
    out = tmp_path / "out.mkv"
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        address = f"tcp://pilot:hunter2@127.0.0.1:{server.getsockname()[1]}"
        with running(address, out, "--drop-unsupported") as job:
            for number in (3, 9):
                with server.accept()[0] as link, sending(link.sendall, number):
                    wait_for(out, number, 3)
    assert "lost the source" in job.said
    assert "leaving out the data track" in job.said
    assert "hunter2" not in job.said
    assert b"hunter2" not in out.read_bytes()
    assert min(np.diff(read(out).times)) > 0


def test_a_live_transport_streams_sound_reaches_an_mp4(tmp_path):
    sent = with_tracks(tmp_path / "in.ts", sound=True)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        with streaming(address, tmp_path / "out.mp4", "--give-up", 0) as job:
            with server.accept()[0] as link:
                link.sendall(sent.read_bytes())
            server.close()
            assert job.wait(60) == 0, job.stderr.read()
    assert len(read(tmp_path / "out.mp4").audio) == len(read(sent).audio) > 0


def test_a_file_goes_out_as_a_stream(tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        stream(write_video(tmp_path / "in.mkv", 12), f"udp://127.0.0.1:{receiver.getsockname()[1]}")
        receiver.setblocking(False)
        with suppress(BlockingIOError), (tmp_path / "got.ts").open("wb") as file:
            while True:
                file.write(receiver.recv(2000))
    got = read(tmp_path / "got.ts")
    assert [number_in(picture) for picture in got.pictures] == [round(t / 0.04) for t in got.times]
    assert number_in(got.pictures[-1]) == 11


def test_rtp_carries_telemetry_that_runs_ahead_of_the_picture(tmp_path, caplog):
    with av.open(sent := tmp_path / "in.ts", "w") as file:
        # A decoder holds frames back to reorder them, and the telemetry passes them by.
        video, klv = add_video(file, max_b_frames=2), file.add_data_stream("klv")
        for i in range(25):
            put(file, video, numbered(i), 1000 + 40 * i)
            put_data(file, klv, bytes(range(i, 200)), 1000 + 40 * i)
        # FFmpeg never sends the last, partly filled datagram.
        put_data(file, klv, bytes(3000), 2000)
        file.mux(video.encode())
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        stream(sent, f"rtp://127.0.0.1:{receiver.getsockname()[1]}")
        receiver.setblocking(False)
        with suppress(BlockingIOError), (tmp_path / "got.ts").open("wb") as file:
            while True:
                file.write(receiver.recv(2000)[12:])  # less RTP's header
    assert "lost the sink" not in caplog.text
    got = [data for _, data in read(tmp_path / "got.ts").data]
    assert got[:25] == [bytes(range(i, 200)) for i in range(25)]


def test_a_source_that_is_not_there_is_named_without_its_password():
    address = f"rtsp://pilot:hunter2@127.0.0.1:{free_port(socket.SOCK_STREAM)}/feed?token=hunter2"
    result = run("rs-stream", address, "null", "--give-up", 0, "--model", "tiny")
    assert_fails(result, "cannot read rtsp://***@127.0.0.1")
    assert "hunter2" not in result.stderr + result.stdout


@pytest.mark.parametrize(
    "address",
    [
        *("rtsp://a:se@c/r et?@h/x", "srt://h:1?passphrase=secret", "rtmp://h/live/secret"),
        "rtsp://h/user=a_password=secret_channel=1",
    ],
)
def test_secrets_in_addresses(address):
    shown = without_secrets(f"cannot read {address} today")
    assert ("se" not in shown.replace("user", ""), shown[-6:], "h" in shown) == (
        True,
        " today",
        True,
    )


def test_only_the_newest_frame_waits_and_every_packet_does():
    dropped = []
    inbox = Inbox(True, threading.Event(), lambda: dropped.append(1))
    items = [item for i in range(50) for item in (Frame(None, i), Passenger(0, i))]
    for item in items:
        inbox.put(item)
    inbox.end()
    assert list(iter(inbox.get, None)) == [*items[1:-2:2], *items[-2:]]
    assert len(dropped) == 49


def test_a_restarted_clock_moves_all_tracks_together():
    timeline = Timeline(Fraction(1, 25), live=True)
    assert [timeline.place(track, Fraction(100), now=0) for track in (0, 1)] == [0, 0]
    assert [timeline.place(track, Fraction(1), now=2) for track in (1, 0)] == [101, 101]
    assert timeline.place(0, Fraction(5000), now=3) == 103 - 5000
