"""Bare RTP in and out: against FFmpeg's packets, and against GStreamer on loopback."""

import socket
import struct
import subprocess
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import av
import numpy as np
import pytest

from rs_engine.video import Sink, Stream
from rs_engine.video.datagrams import payload_of
from rs_engine.video.rtp import access_units
from support.graphs import picture
from support.links import free_port, until
from support.videos import add_video, put, read, stream, with_tracks

pytestmark = pytest.mark.slow

PARAMETERS = {"x265-params": "log-level=none", "tune": "zerolatency", "crf": "5"}
FRAMES = [picture(64, 64, seed=i) for i in range(8)]


def packets_of(codec, kind="rtp", **options):
    packets = []
    file = SimpleNamespace(write=lambda data: packets.append(bytes(data)))
    options |= {"rtpflags": "skip_rtcp", "packetsize": "300"} if kind == "rtp" else {}
    with av.open(file, "w", kind, container_options=options) as container:
        settings = dict(list(PARAMETERS.items())[codec == "libx264" :])
        video = add_video(container, 64, 64, codec=codec, options=settings, thread_count=1)
        for i, frame in enumerate(FRAMES):
            put(container, video, frame, 40 * i)
    return packets


@contextmanager
def launched(command, **pipes):
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(("encoder", "codec"), [("libx264", "h264"), ("libx265", "hevc")])
def test_frames_are_put_together_whatever_the_order_of_their_packets(encoder, codec):
    packets = packets_of(encoder, seq="65530")  # the sequence number wraps
    units = list(access_units(packets))
    decoder = av.CodecContext.create(codec, "r")
    decoded = [frame for unit in units for frame in decoder.decode(av.Packet(unit.data))]
    assert [(unit.codec, unit.time) for unit in units] == [(codec, 3600 * i) for i in range(8)]
    for frame, sent in zip(decoded + decoder.decode(None), FRAMES, strict=True):
        assert np.abs(frame.to_ndarray(format="rgb24") - sent.astype(float)).mean() < 8

    last = next(i for i, packet in enumerate(packets) if packet[1] & 0x80)
    muddled = [*packets[: last - 1], packets[last], packets[last - 1], packets[2]]
    assert list(access_units([*muddled, b"junk", *packets[last + 1 :]])) == units
    cut = list(access_units(packets[: last - 2] + packets[last - 1 :]))
    assert cut[1:] == units[1:]
    assert units[0].data.startswith(cut[0].data)
    assert len(cut[0].data) < len(units[0].data)


def test_a_restarted_sender_is_followed_at_once_even_in_another_codec():
    packets = packets_of("libx264", seq="5000", ssrc="1") + packets_of("libx265", seq="9", ssrc="1")
    assert [unit.codec for unit in access_units(packets)] == ["h264"] * 8 + ["hevc"] * 8


def test_extensions_and_padding_are_not_payload():
    header = struct.pack(">BBHIII", 0xB1, 96, 0, 0, 0, 7) + struct.pack(">HHI", 0xBEDE, 1, 0)
    assert payload_of(header + b"video" + b"\0\0\3") == b"video"


@pytest.mark.parametrize("kind", ["rtp", "mpegts"])
def test_the_first_datagrams_are_not_lost_to_telling_their_kind(monkeypatch, kind):
    port, packets, opened, seen = free_port(), packets_of("libx264", kind), av.open, []
    if kind == "mpegts":
        data = b"".join(packets)
        packets = [data[i : i + 1316] for i in range(0, len(data), 1316)]

    def open_then_send(name, *arguments, **options):
        container = opened(name, *arguments, **options)
        with socket.socket(type=socket.SOCK_DGRAM) as link:
            while str(name).startswith("udp") and packets:
                link.sendto(packets.pop(0), ("127.0.0.1", port))
        return container

    monkeypatch.setattr(av, "open", open_then_send)
    monkeypatch.setattr("rs_engine.video.source.SILENT_SECONDS", 0.5)
    address = f"udp://127.0.0.1:{port}"
    stats = Stream(address, model="tiny", give_up=0, on_frame=seen.append).run()
    assert stats.frames + stats.dropped == 8  # only the first is a keyframe
    errors = [np.abs(seen[-1].rgb()[2::4, 2::4] - sent.astype(float)).mean() for sent in FRAMES]
    assert errors[-1] < min(errors[:-1]) / 2


@pytest.mark.parametrize(
    ("sender", "by_sdp"),
    [
        ("x264enc tune=zerolatency key-int-max=5 ! rtph264pay config-interval=-1", False),
        ("x265enc tune=zerolatency key-int-max=5 ! rtph265pay config-interval=-1", False),
        ("x264enc tune=zerolatency key-int-max=5 ! rtph264pay config-interval=-1", True),
        ("x264enc tune=zerolatency key-int-max=5 ! mpegtsmux ! rtpmp2tpay", False),
    ],
    ids=["h264", "h265", "sdp", "mpegts"],
)
def test_gstreamer_to_gstreamer_while_recording(gstreamer, tmp_path, sender, by_sdp):
    into, onto, recording = free_port(), free_port(), tmp_path / "flight.mkv"
    source = tmp_path / "air.sdp" if by_sdp else f"udp://127.0.0.1:{into}"
    if by_sdp:
        source.write_text(
            f"v=0\nc=IN IP4 127.0.0.1\nm=video {into} RTP/AVP 96\na=rtpmap:96 H264/90000\n"
        )
    air_unit = gstreamer(
        "videotestsrc is-live=true pattern=solid-color foreground-color=0xff40a060 ! "
        f"video/x-raw,format=I420,width=64,height=64,framerate=10/1 ! {sender}"
        f" ! udpsink host=127.0.0.1 port={into}"
    )
    station = gstreamer(
        f"udpsrc address=127.0.0.1 port={onto} caps=application/x-rtp,media=video,clock-rate=90000"
        ",encoding-name=H264 ! rtph264depay ! avdec_h264 ! videoconvert ! video/x-raw,format=RGB"
        f" ! filesink sync=false buffer-mode=unbuffered location={tmp_path / 'shown'}"
    )
    sinks = Sink(f"rtp://127.0.0.1:{onto}", bare_rtp=True), recording
    with launched(air_unit), Stream(source, *sinks, model="tiny", give_up=60) as job:
        until(lambda: job.stats.sinks[0].frames > 1)  # the station joins late
        with launched(station):
            until(lambda: sum(p.stat().st_size for p in tmp_path.glob("shown")) >= 256 * 256 * 6)
    shown = np.fromfile(tmp_path / "shown", np.uint8, 256 * 256 * 3).reshape(-1, 3)
    assert shown.mean(axis=0) == pytest.approx([0x40, 0xA0, 0x60], abs=6)
    assert len(read(recording).pictures) == job.stats.frames
    assert job.description.endswith("to 256 x 256, by libx264")


def test_bare_rtp_names_the_tracks_that_it_leaves_out(tmp_path, caplog):
    source, packets = with_tracks(tmp_path / "in.ts", sound=True, telemetry=True), []
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        stream(source, f"rtp://127.0.0.1:{receiver.getsockname()[1]}", "--bare-rtp")
        receiver.setblocking(False)
        with suppress(BlockingIOError):
            while True:
                packets.append(receiver.recv(9000))
    assert "leaving out the audio track (aac), data track (klv)" in caplog.text
    assert {packet[1] & 0x7F for packet in packets} == {96}
    assert next(access_units(packets)).codec == "h264"


def test_a_bitrate_is_a_ceiling_on_the_link(tmp_path):
    random, sizes = np.random.default_rng(0), np.zeros(50)
    with av.open(tmp_path / "in.mkv", "w") as container:
        video = add_video(container)
        for i in range(50):  # calm, and then as hard as can be
            put(container, video, random.integers(0, 1 + 255 * (i > 24), (32, 48, 3), "u1"), 40 * i)
        container.mux(video.encode())
    stream(tmp_path / "in.mkv", tmp_path / "out.ts", "--bitrate", 0.2)
    with av.open(tmp_path / "out.ts") as container:
        for packet in filter(lambda packet: packet.size, container.demux()):
            sizes[round(packet.pts * packet.time_base * 25)] = 8 * packet.size
    assert 0.1e6 < np.convolve(sizes, np.ones(25)).max() <= 0.2e6
