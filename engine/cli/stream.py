"""rs-stream"""

import re
import signal
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from rs_engine.cli import console, flags
from rs_engine.config import DEFAULT_MODEL
from rs_engine.errors import InputError

if TYPE_CHECKING:
    from rs_engine.video import Stream, StreamStats

app = console.new_app()
_INTERRUPTED, _POLL_SECONDS = 130, 0.2
_PREVIEW_AT = "127.0.0.1:8080"


@app.command()
def stream(
    source: Annotated[
        str,
        Argument(help="A file, a camera, an rtsp:// or udp:// address, an .sdp file, or -."),
    ],
    sinks: Annotated[
        list[str], Argument(help="Files, addresses to send to, - to write a pipe, or null.")
    ],
    model: Annotated[str, Option(help="compact, tiny, nano or an ONNX file.")] = DEFAULT_MODEL,
    backend: flags.BackendFlag = "auto",
    precision: flags.PrecisionFlag = "auto",
    device: flags.DeviceFlag = None,
    roi: Annotated[
        str | None, Option(metavar="LEFT,TOP,WIDTH,HEIGHT", help="Zoom in on this part.")
    ] = None,
    size: Annotated[
        str | None, Option(metavar="WIDTHxHEIGHT", help="Fit the result to a screen.")
    ] = None,
    output_scale: flags.OutputScaleFlag = None,
    codec: Annotated[
        str | None, Option(help="An FFmpeg encoder. By default, hardware where it works.")
    ] = None,
    bitrate: Annotated[
        float | None, Option(min=0.01, max=2000, help="A ceiling, in Mbit/s.")
    ] = None,
    bare_rtp: Annotated[
        bool, Option("--bare-rtp", help="Send rtp:// as video alone, as QGroundControl takes it.")
    ] = False,
    segment: Annotated[
        float | None, Option(min=1, help="Cut recordings into files of this many seconds.")
    ] = None,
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
        bool,
        Option("--drop-unsupported", help="Leave out tracks and alpha that a sink cannot hold."),
    ] = False,
    preview: Annotated[
        bool, Option("--preview", help=f"Serve a before and after page at {_PREVIEW_AT}.")
    ] = False,
    preview_at: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Serve that page here.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files.")] = False,
    version: flags.VersionFlag = False,
) -> int:
    """Upscale a video or a live feed, with its sound, subtitles and KLV telemetry in step."""
    from rs_engine.video import Sink, Stream

    if not all("=" in pair for pair in source_option or []):
        raise InputError("--source-option takes KEY=VALUE")
    sink = partial(
        Sink, codec=codec, bitrate=bitrate, overwrite=overwrite, drop_unsupported=drop_unsupported
    )
    targets = [
        sink(
            name,
            bare_rtp=bare_rtp and Sink(name).address.scheme == "rtp",
            segment=segment if Sink(name).path else None,
        )
        for name in sinks
    ]
    if bare_rtp and not any(target.bare_rtp for target in targets):
        raise InputError("--bare-rtp needs a sink of rtp://HOST:PORT")
    if segment and not any(target.segment for target in targets):
        raise InputError("--segment needs a file among the sinks")
    job = Stream(
        source,
        *targets,
        model=model,
        region=console.numbers("--roi", roi, int),
        size=_size(size),
        preview=preview_at or (_PREVIEW_AT if preview else None),
        source_format=source_format,
        source_options=dict(pair.split("=", 1) for pair in source_option or []),
        give_up=give_up,
        backend=backend,
        precision=precision,
        device=flags.devices(device),
        output_scale=output_scale,
    )
    is_piped = any(target.address.is_pipe for target in targets)
    return _run(job, lambda text: echo(console.one_line(text), err=is_piped))


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d+)[xX](\d+)", text)):
        raise InputError(f"--size takes WIDTHxHEIGHT, such as 1920x1080, not {text!r}")
    return int(found[1]), int(found[2])


def _run(job: "Stream", say: Callable[[str], None]) -> int:
    signals = _interrupt_on_signals(job)
    with console.activity(f"Opening {job.source} and the model"):
        job.start()
    try:
        for line in job.description.splitlines():
            say(line)
        if job.preview_url:
            say(f"preview at {job.preview_url}")
        watching = (
            console.activity(f"Streaming {job.source}")
            if job.stats.progress is None
            else console.progress_bar(str(job.source))
        )
        with watching as show:
            while not job.wait(_POLL_SECONDS):
                if show:
                    show(job.stats.progress or 0)
    finally:
        job.stop()
    is_timed = job.is_live or any(sink.address.scheme for sink in job.sinks)
    say(_summary(job.stats, is_timed))
    if job.stats.damaged_packets:
        say(f"{job.stats.damaged_packets} damaged packets could not be decoded")
    if signals and not job.is_live:
        say("it was interrupted, so the output plays but is not whole")
        return _INTERRUPTED
    return 0


def _interrupt_on_signals(job: "Stream") -> list[int]:
    """Gives the list of those that have come."""
    signals = list[int]()
    hang_up = getattr(signal, "SIGHUP", None)

    def interrupt(number: int, _: object) -> None:
        signals.append(number)
        if number != hang_up:  # which a closing terminal sends twice
            signal.signal(number, signal.SIG_DFL)  # a second one ends it at once
        job.interrupt()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    if hang_up and signal.getsignal(hang_up) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(hang_up, interrupt)
    return signals


def _summary(stats: "StreamStats", is_timed: bool) -> str:
    written = (
        f"{sink.frames} frames to {sink.address}" + (f" ({sink.lost} lost)" if sink.lost else "")
        for sink in stats.sinks
    )
    summary = f"wrote {' and '.join(written) or 'nothing'}"
    if is_timed:
        summary += (
            f"; dropped {stats.dropped}; reconnected {stats.reconnections} times; delay "
            f"{stats.p50:.0f} ms, and {stats.p99:.0f} at p99; inference {stats.inference:.0f} ms; "
            f"encoding {stats.encoding:.0f} ms"
        )
    return summary


def main() -> None:
    console.run(app, extra="video")
