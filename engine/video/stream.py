"""A video or a live feed through the engine, to any number of sinks."""

import os
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from rs_engine.config import DEFAULT_MODEL, EngineConfig
from rs_engine.engine import Engine
from rs_engine.errors import InputError, OutputError
from rs_engine.graph.info import ModelInfo
from rs_engine.models.conventions import checked_scale
from rs_engine.pipeline.frames import Roi
from rs_engine.selection.loading import load_model
from rs_engine.video.address import DISCARD, Address
from rs_engine.video.colour import Colour
from rs_engine.video.contents import Planner
from rs_engine.video.conversion import conversion_for
from rs_engine.video.encoders import check_size
from rs_engine.video.flow import Decoding, Flow
from rs_engine.video.inbox import Inbox
from rs_engine.video.monitor import Monitor, Upscaled
from rs_engine.video.outputs import Outputs
from rs_engine.video.preview.server import Preview
from rs_engine.video.side_data import SideData
from rs_engine.video.sink import Sink
from rs_engine.video.source import Frame, Passenger, Source
from rs_engine.video.viewport import Box, Viewport, screen_of
from rs_engine.video.writer import SinkStats

_MOST_EARLY = 1000  # a live source's packets from before its first frame
_POLL_SECONDS = 0.2  # so that signals are handled on Windows too


@dataclass(frozen=True)
class StreamStats:
    """Times are in milliseconds, over the last 1,000 frames."""

    frames: int  # that were encoded
    dropped: int  # that gave way to a newer one
    rate: float  # frames a second, lately
    p50: float  # from a frame's arrival until its packets are with the sinks
    p95: float
    p99: float
    inference: float  # the median, as is the next
    encoding: float
    reconnections: int
    damaged_packets: int
    progress: float | None  # the share of a file that is done
    sinks: tuple[SinkStats, ...]


class Stream:
    """Upscales a source to its sinks, in threads of its own. It runs once.

    `size` is a screen's width and height, to fit the result to. `on_frame` is called for each
    frame in the encoder's thread, and what it raises ends the stream. `preview` is the HOST:PORT
    of the page. `model` and `settings` are an `Engine`'s. With no sink, the result goes nowhere.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *sinks: str | os.PathLike[str] | Sink,
        model: str | os.PathLike[str] | EngineConfig = DEFAULT_MODEL,
        region: Roi | None = None,
        size: Sequence[int] | None = None,
        on_frame: Callable[[Upscaled], object] | None = None,
        preview: str | None = None,
        source_format: str | None = None,
        source_options: Mapping[str, str] | None = None,
        give_up: float | None = None,
        **settings: Any,
    ) -> None:
        self.source = Address(os.fspath(source))
        self.sinks = [s if isinstance(s, Sink) else Sink(s) for s in sinks or [DISCARD]]
        given = model if isinstance(model, EngineConfig) else EngineConfig(model)
        self._config = replace(replace(given, **settings), bgr=False, drop_frames=False)
        self._roi, self._on_frame, self._preview = region, on_frame, preview
        self._screen = None if size is None else screen_of(size)
        self._reading = source_format, dict(source_options or {}), give_up
        self.preview_url: str | None = None
        self.description = ""  # the engine, the sizes and the encoders, once it has started
        self.is_live = False  # whether the source is, once it has started
        self._monitor, self._error = Monitor(), list[Exception]()
        self._stopped, self._started, self._ended = (threading.Event() for _ in range(3))
        self._lock, self._thread = (
            threading.Lock(),
            threading.Thread(target=self._run, name="rs-stream"),
        )
        self._viewport: Viewport | None = None
        self._flow: Flow | None = None
        self._threads = {self._thread}  # those that must not wait for it to end

    def start(self) -> "Stream":
        """Returns when frames flow, or raises why they cannot."""
        if self._thread.ident:
            raise InputError("a stream runs once: make another")
        self._thread.start()
        try:
            while not self._started.wait(_POLL_SECONDS):
                pass
        except BaseException:
            self.interrupt()
            raise
        if self._flow is None:
            self.wait()
        return self

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it has ended, with its files whole. It raises what the stream failed with."""
        if self._thread.ident and not self._ended.wait(timeout):
            return False
        if self._error:
            raise self._error.pop()
        return True

    def run(self) -> StreamStats:
        """Starts it, and waits for the source to end."""
        with self:
            while not self.wait(_POLL_SECONDS):
                pass
        return self.stats

    def interrupt(self) -> None:
        """Asks it to end, and does not wait. A signal's handler may call it."""
        self._stopped.set()

    def stop(self) -> None:
        """Ends it, leaving files that play. From `on_frame` it does not wait."""
        self.interrupt()
        if threading.current_thread() not in self._threads:
            self.wait()

    @property
    def region(self) -> Roi | None:
        """The left, top, width and height that are upscaled. Any thread may set it, at any time.

        Once it runs, a new region is grown to the output's shape, on even pixels. None is all.
        """
        return self._viewport.region if self._viewport else self._roi

    @region.setter
    def region(self, roi: Roi | None) -> None:
        with self._lock:
            if self._viewport:
                self._viewport.move(roi)
            else:
                self._roi = roi

    @property
    def stats(self) -> StreamStats:
        flow, latest, figures = self._flow, self._monitor.latest, self._monitor.figures()
        progress = None
        if flow and flow.source.seconds:
            done = latest[0].seconds - flow.source.start if latest else 0
            progress = min(1, done / flow.source.seconds)
        return StreamStats(
            int(figures.pop("frames")),
            int(figures.pop("dropped")),
            **figures,
            inference=flow.engine.stats.p50 if flow else 0,
            encoding=self._monitor.encoding.read().p50,
            reconnections=flow.source.reconnections if flow else 0,
            damaged_packets=flow.source.damaged_packets if flow else 0,
            progress=progress,
            sinks=tuple(writer.stats for writer in flow.outputs.writers) if flow else (),
        )

    def __enter__(self) -> "Stream":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _run(self) -> None:
        try:
            with ExitStack() as stack:
                self._open_and_run(stack)
        except Exception as error:  # `wait` raises it
            self._error.append(error)
        finally:
            self._ended.set()
            self._started.set()

    def _open_and_run(self, stack: ExitStack) -> None:
        info, stopped = self._checked(), self._stopped
        preview = None
        if self._preview:
            preview = stack.enter_context(closing(Preview(self._monitor, self._preview)))
            self.preview_url = preview.url
        try:
            source = Source(self.source, stopped, *self._reading)
        except InputError:
            if stopped.is_set():
                return
            raise
        self.is_live, networks = source.is_live, [s.address.scheme for s in self.sinks]
        drops = source.is_live or all(networks)  # a file that is recorded keeps every frame
        inbox = Inbox(drops, stopped, self._monitor.delay.dropped)
        decoding = Decoding(source, inbox, stopped, paced=any(networks) and not source.is_live)
        stack.callback(decoding.close)
        early: deque[Passenger] = deque(maxlen=_MOST_EARLY if drops else None)
        while isinstance(first := inbox.get(), Passenger):
            early.append(first)
        if first is None:
            if stopped.is_set():
                return
            raise decoding.error or InputError(f"{self.source} gave no frame that could be decoded")

        self._flow = flow = self._prepared(source, first, info, preview, stack)
        with closing(flow.outputs):
            head: list[Frame] = [first]
            if source.is_live and inbox.has_frame:  # it went stale while the model warmed up
                self._monitor.delay.dropped()
                head.clear()
            self._started.set()
            decoding.ready.set()
            flow.run(chain(early, head, iter(inbox.get, None)))
        flow.outputs.check()
        if decoding.error:
            raise decoding.error

    def _checked(self) -> ModelInfo:
        """Refuses what it can before the source is waited for."""
        places = [s.path.resolve() if s.path else s.address.text for s in self.sinks]
        for sink, place in zip(self.sinks, places, strict=True):
            sink.check(self.source)
            if places.count(place) > 1:
                raise OutputError(f"{sink.address} is named twice: give each sink its own")
        info = load_model(self._config.model, self._config.precision).info
        if info.task != "upscale":
            raise InputError(f"{self._config.model} is not an upscaler")
        return replace(info, scale=checked_scale(info, self._config.output_scale))

    def _prepared(
        self,
        source: Source,
        first: Frame,
        info: ModelInfo,
        preview: Preview | None,
        stack: ExitStack,
    ) -> Flow:
        picture, side_data = first.picture, SideData.of(first.picture)
        with self._lock:
            self._viewport = viewport = Viewport(
                Box(0, 0, picture.width, picture.height), self._roi, info.scale
            )
            region = viewport.region
        pixel_shape, turn = float(source.pixel_shape or 1), side_data.turn
        if self._screen:
            viewport.fit(self._screen, pixel_shape, is_sideways=abs(turn[1]) > abs(turn[0]))
        check_size(*viewport.size)
        colour = Colour(picture, viewport.size)
        is_relay = not source.is_file and any(sink.address.is_pipe for sink in self.sinks)
        is_timed = source.is_live or any(sink.address.scheme for sink in self.sinks)
        live = is_timed or is_relay
        planner = Planner(source, colour, side_data, live=live, is_whole=region == viewport.frame)
        plans = [planner.plan(sink) for sink in self.sinks]
        viewport.is_fixed = (
            any(plan.copies_source_stream for plan in plans) and side_data.is_projected
        )
        encoders = dict.fromkeys(plan.encoder for plan in plans)
        conversion = conversion_for(colour, picture, region, info, [e.layout for e in encoders])
        engine = stack.enter_context(Engine(self._config, **conversion.settings))
        if is_timed:
            # On a GPU the whole frame comes first, so that no region can make a buffer grow.
            for box in dict.fromkeys(
                [region if engine.backend == "cpu" else viewport.frame, region]
            ):
                roi = conversion.roi(box)
                engine.warmup(picture.height, picture.width, dtype=conversion.dtype, roi=roi)
        self.description = (
            f"{engine}\n{picture.width} x {picture.height} to {viewport.size[1]} x "
            f"{viewport.size[0]}, by {' and '.join(encoder.name for encoder in encoders)}"
        )
        if preview:
            preview.scene.show(viewport, turn, pixel_shape)
        outputs = Outputs(plans, colour, self._stopped, live=live)
        on_frame = self._called if self._on_frame else None
        return Flow(
            source, engine, conversion, viewport, outputs, self._monitor, on_frame, is_timed
        )

    def _called(self, frame: Upscaled) -> None:
        assert self._on_frame
        self._threads.add(threading.current_thread())
        self._on_frame(frame)
