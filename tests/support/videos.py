"""Makes and reads small videos, and runs rs-stream in this process or beside it."""

import random
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np

from rs_engine.cli import stream as cli

CAUGHT = ("SIGINT", "SIGTERM", "SIGHUP")
TICK = Fraction(1, 1000)
TIMES = [1000, 1040, 1050, 1200, 1233, 1700, 1701, 1800]


def numbered(number, height=32, width=48):
    return np.full((height, width, 3), 30 + 10 * (number % 20), np.uint8)


def number_in(picture):
    return round((picture.to_ndarray(format="rgb24").mean() - 30) / 10)


def add_video(container, height=32, width=48, layout="yuv420p", codec="libx264", **facts):
    stream = container.add_stream(codec, 25, options=facts.pop("options", {"crf": "5"}))
    facts |= {"height": height, "width": width, "pix_fmt": layout}
    stream.time_base = stream.codec_context.time_base = TICK
    for name, value in facts.items():
        setattr(stream.codec_context, name, value)
    return stream


def put(container, stream, pixels, time):
    picture = pixels if isinstance(pixels, av.VideoFrame) else av.VideoFrame.from_ndarray(pixels)
    picture.pts, picture.time_base = time, TICK
    container.mux(stream.encode(picture))


def put_data(container, stream, data, time, duration=0):
    packet = av.Packet(data)
    packet.stream, packet.time_base = stream, TICK
    packet.pts, packet.dts, packet.duration = time, time, duration
    container.mux(packet)


def write_video(path, count=6, **facts):
    with av.open(path, "w") as container:
        video = add_video(container, **facts)
        size = video.codec_context.height, video.codec_context.width
        for i in range(count):
            put(container, video, numbered(i, *size), 40 * i)
        container.mux(video.encode())
    return path


def with_tracks(path, *, sound=False, subtitles=False, telemetry=False):
    with av.open(path, "w") as container:
        video = add_video(container, max_b_frames=2)
        audio = container.add_stream("aac", 48000, layout="mono") if sound else None
        text = container.add_mux_stream("subrip") if subtitles else None
        klv = container.add_data_stream("klv") if telemetry else None
        for i, time in enumerate(TIMES):
            put(container, video, numbered(i), time)
            if audio:
                tone = av.AudioFrame.from_ndarray(
                    np.sin(np.arange(4096, dtype="f4"))[None], "fltp", "mono"
                )
                tone.sample_rate, tone.pts = 48000, 48000 + 4096 * i
                container.mux(audio.encode(tone))
            if text:
                put_data(container, text, f"altitude {i} m é".encode(), time, duration=1)
            if klv:
                put_data(container, klv, bytes(range(i, 200)), time)
        container.mux(video.encode() + (audio.encode() if audio else []))
    return path


def read(path):
    """The pictures, and each other kind's packets as (seconds, bytes)."""
    found = SimpleNamespace(pictures=[], audio=[], subtitle=[], data=[])
    with av.open(path) as container:
        found.pixel_shape = container.streams.video[0].sample_aspect_ratio
        for packet in container.demux():
            if packet.stream.type == "video":
                found.pictures += packet.decode()
            elif packet.size:
                time = None if packet.pts is None else float(packet.pts * packet.time_base)
                getattr(found, packet.stream.type).append((time, bytes(packet)))
    found.times = [picture.time for picture in found.pictures]
    return found


def stream(*arguments):
    handlers = {
        number: signal.getsignal(number) for number in signal.Signals if number.name in CAUGHT
    }
    try:
        return cli.app([*map(str, arguments), "--model", "tiny"], standalone_mode=False)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def streaming(*arguments, before=""):
    script = f"{before}\nfrom rs_engine.cli.stream import main; main()"
    command = [sys.executable, "-u", "-c", script, *map(str, arguments), "--model", "tiny"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


class Wire:
    """A file that sends what is written to it, and may lose some."""

    def __init__(self, send, loss):
        self._send, self._loss, self._random = send, loss, random.Random(0)

    def write(self, data):
        for first in range(0, len(data), 1316):
            if self._random.random() >= self._loss:
                self._send(data[first : first + 1316])


@contextmanager
def sending(send, number, size=(32, 48), loss=0.0):
    """Frames of one number, each with a KLV packet, from a clock that starts at zero."""
    done = threading.Event()

    def work():
        with (
            suppress(OSError),
            av.open(Wire(send, loss), "w", "mpegts", options={"flush_packets": "1"}) as out,
        ):
            video = add_video(out, *size, options={"tune": "zerolatency", "g": "5"})
            klv, i = out.add_data_stream("klv"), 0
            while not done.wait(0.04):
                put(out, video, numbered(number, *size), 40 * i)
                put_data(out, klv, bytes([number]) + i.to_bytes(31, "big"), 40 * i)
                i += 1

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
