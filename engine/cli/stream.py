"""rs-stream"""

import signal
import threading
from contextlib import ExitStack
from typing import Annotated

from typer import Argument, Option

from rs_engine.cli import console, flags
from rs_engine.config import DEFAULT_MODEL
from rs_engine.errors import InputError

app = console.new_app()
_INTERRUPTED = 130


@app.command()
def stream(
    source: Annotated[str, Argument(help="A file, a camera, or an rtsp:// or udp:// address.")],
    sink: Annotated[str, Argument(help="A file, an address to send to, or null.")],
    model: Annotated[str, Option(help="compact, tiny or an ONNX file.")] = DEFAULT_MODEL,
    backend: flags.BackendFlag = "auto",
    precision: flags.PrecisionFlag = "auto",
    device: flags.DeviceFlag = None,
    roi: Annotated[
        str | None, Option(metavar="LEFT,TOP,WIDTH,HEIGHT", help="Zoom in on this part.")
    ] = None,
    output_scale: flags.OutputScaleFlag = None,
    codec: Annotated[
        str | None, Option(help="An FFmpeg encoder. By default, hardware where it works.")
    ] = None,
    bitrate: Annotated[float | None, Option(min=0.01, max=2000, help="In Mbit/s.")] = None,
    source_format: Annotated[
        str | None, Option(help="FFmpeg's name for a camera's kind, such as dshow.")
    ] = None,
    source_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="For FFmpeg's reader. Repeatable.")
    ] = None,
    give_up: Annotated[
        float | None, Option(min=0, help="End when a live source is away this many seconds.")
    ] = None,
    drop_unsupported: Annotated[
        bool, Option("--drop-unsupported", help="Leave out tracks that the sink cannot hold.")
    ] = False,
    preview: Annotated[bool, Option("--preview", help="Serve a before and after page.")] = False,
    preview_at: Annotated[str, Option(metavar="HOST:PORT")] = "127.0.0.1:8080",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing file.")] = False,
    version: flags.VersionFlag = False,
) -> int:
    """Upscale a video or a live feed, with its sound, subtitles and KLV telemetry in step."""
    from rs_engine.engine import Engine
    from rs_engine.video.address import Address
    from rs_engine.video.monitor import Monitor
    from rs_engine.video.preview import preview as serving_preview
    from rs_engine.video.sink import SinkSettings, container_for
    from rs_engine.video.source import Source
    from rs_engine.video.stream import Stream

    region, start, target = console.numbers("--roi", roi, int), Address(source), Address(sink)
    if not all("=" in pair for pair in source_option or []):
        raise InputError("--source-option takes KEY=VALUE")
    options = dict(pair.split("=", 1) for pair in source_option or [])
    container_for(target, start, overwrite)
    monitor, stopped, signals = Monitor(), threading.Event(), list[int]()

    def stop(number: int, _: object) -> None:
        signals.append(number)
        signal.signal(number, signal.SIG_DFL)  # a second one ends it at once
        stopped.set()

    with ExitStack() as stack:
        with console.activity(f"Loading {model}"):
            engine = stack.enter_context(
                Engine(
                    model,
                    backend=backend,
                    precision=precision,
                    device=flags.devices(device),
                    output_scale=output_scale,
                )
            )
        if engine.info.task != "upscale":
            raise InputError(f"{model} is not an upscaler")
        console.say(str(engine))
        if preview:
            console.say(f"preview at {stack.enter_context(serving_preview(monitor, preview_at))}")
        with console.activity(f"Opening {start}"):
            opened = Source(start, stopped, source_format, options, give_up)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        settings = SinkSettings(codec, bitrate, overwrite, drop_unsupported)
        job = Stream(engine, model, opened, target, settings, region, monitor, stopped)
        watching = (
            console.activity(f"Streaming {start}")
            if opened.is_live
            else console.progress_bar(str(start))
        )
        job.run(console.say, stack.enter_context(watching) or (lambda _: None))
    stats = monitor.delay.read()
    summary = f"wrote {stats.frames} frames to {target}"
    if job.is_live:
        summary += (
            f"; dropped {stats.dropped}; reconnected {opened.reconnections} times; delay "
            f"{stats.p50:.0f} ms, and {stats.p99:.0f} at p99; inference {engine.stats.p50:.0f} ms; "
            f"encoding {monitor.encoding.read().p50:.0f} ms"
        )
    console.say(summary)
    if opened.damaged_packets:
        console.say(f"{opened.damaged_packets} damaged packets could not be decoded")
    if signals and not opened.is_live:
        console.say("it was interrupted, so the output plays but is not whole")
        return _INTERRUPTED
    return 0


def main() -> None:
    console.run(app, extra="video")
