"""Makes and reads small videos, and runs rs-stream in this process or beside it."""

import signal
import subprocess
import sys
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np

from rs_engine.video import cli

TICK = Fraction(1, 1000)


def numbered(number, height=32, width=48):
    return np.full((height, width, 3), 30 + 10 * (number % 20), np.uint8)


def number_in(picture):
    return round((picture.to_ndarray(format="rgb24").mean() - 30) / 10)


def add_video(container, height=32, width=48, layout="yuv420p", codec="libx264", **facts):
    stream = container.add_stream(codec, 25, options=facts.pop("options", {"crf": "5"}))
    stream.height, stream.width, stream.pix_fmt = height, width, layout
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
        for i in range(count):
            put(container, video, numbered(i, video.height, video.width), 40 * i)
        container.mux(video.encode())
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
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        return cli.app([*map(str, arguments), "--model", "tiny"], standalone_mode=False)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def streaming(*arguments, before=""):
    script = f"{before}\nfrom rs_engine.video.cli import main; main()"
    command = [sys.executable, "-u", "-c", script, *map(str, arguments), "--model", "tiny"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
