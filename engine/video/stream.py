"""The three stages at once: a thread decodes, the engine's infers, and another encodes."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from rs_engine.engine import Engine
from rs_engine.errors import InputError
from rs_engine.pipeline.frames import Roi, region_of, size_of
from rs_engine.pipeline.pipeline import Progress
from rs_engine.pixels import Pixels
from rs_engine.video.address import Address
from rs_engine.video.advice import advice
from rs_engine.video.colour import Colour
from rs_engine.video.deinterlace import deinterlaced
from rs_engine.video.encoders import Encoding, check_size
from rs_engine.video.inbox import Inbox
from rs_engine.video.monitor import Monitor
from rs_engine.video.sink import Sink, SinkSettings
from rs_engine.video.source import Frame, Item, Passenger, Source

_log = logging.getLogger(__name__)

_MOST_WRITES = 1000  # of packets waiting for the muxer
_FRAMES_BEFORE_ADVICE, _TOLERATED_DROPS = 8, 0.1
_LONGEST_PAUSE = 10  # seconds, when a file is played in real time


@dataclass
class Stream:
    engine: Engine
    model: str
    source: Source
    target: Address
    settings: SinkSettings
    roi: Roi | None
    monitor: Monitor
    stopped: threading.Event

    @property
    def is_live(self) -> bool:
        """A file that is sent to a network is played in real time."""
        return self.source.is_live or self.target.scheme is not None

    def run(self, say: Callable[[str], None], progress: Progress) -> None:
        inbox = Inbox(self.is_live, self.stopped, self.monitor.delay.dropped)
        with ThreadPoolExecutor(1) as decoder:
            decoding = decoder.submit(self._decode, inbox)
            try:
                self._infer(inbox, say, progress)
            finally:
                was_stopped = self.stopped.is_set()
                self.stopped.set()
        decoding.result()
        if not was_stopped and not self.monitor.delay.read().frames:
            raise InputError(f"{self.source.address} gave no frame that could be decoded")

    def _decode(self, inbox: Inbox) -> None:
        try:
            items = deinterlaced(self.source.items())
            for item in self._paced(items) if self.is_live and not self.source.is_live else items:
                inbox.put(item)
        finally:
            inbox.end()

    def _paced(self, items: Iterator[Item]) -> Iterator[Item]:
        origin = None
        for item in items:
            if isinstance(item, Frame):
                origin = time.monotonic() - item.seconds if origin is None else origin
                self.stopped.wait(min(origin + item.seconds - time.monotonic(), _LONGEST_PAUSE))
                item = Frame(item.picture, time.monotonic())
            yield item

    def _infer(self, inbox: Inbox, say: Callable[[str], None], progress: Progress) -> None:
        early: deque[Passenger] = deque(maxlen=_MOST_WRITES if self.is_live else None)
        while isinstance(item := inbox.get(), Passenger):
            early.append(item)
        if item is None:
            return
        sink, colour = self._prepare(item, say)
        running: deque[Future[Pixels]] = deque(maxlen=self.engine.runner.depth)
        frames: deque[Future[None]] = deque()
        packets: deque[Future[None]] = deque()
        if self.is_live and inbox.has_frame:  # this one went stale while the model warmed up
            self.monitor.delay.dropped()
            item = inbox.get()
        with closing(sink), ThreadPoolExecutor(1) as encoder:
            packets.extend(encoder.submit(sink.write_packet, passenger) for passenger in early)
            early.clear()
            advised, self._advice_due = not self.is_live, _FRAMES_BEFORE_ADVICE
            while item:
                if isinstance(item, Passenger):
                    packets.append(encoder.submit(sink.write_packet, item))
                    _settle(packets, _MOST_WRITES)
                else:
                    before = colour.to_rgb(item.picture)
                    running.append(self.engine.submit(before, roi=self.roi))
                    frames.append(encoder.submit(self._write, sink, item, before, running[-1]))
                    # The next frame is taken only when it can start, so that it is the newest.
                    if len(running) == running.maxlen:
                        wait([running[0]])
                    _settle(frames, self.engine.runner.depth)
                    advised = advised or self._advise()
                    if seconds := self.source.seconds:
                        progress(min(1, (item.seconds - self.source.start) / seconds))
                item = inbox.get()
            _settle(frames, 0)
            _settle(packets, 0)

    def _prepare(self, first: Frame, say: Callable[[str], None]) -> tuple[Sink, Colour]:
        source, picture = self.source, first.picture
        self._region = region_of(self.roi, picture.height, picture.width, "the video")
        size = size_of(self._region, self.engine.info.scale)
        check_size(*size)
        colour = Colour(picture, size)
        encoding = Encoding(
            size, source.rate, source.time_base, colour, self.is_live, self.settings.megabits
        )
        if self.is_live:
            dtype = np.float32 if colour.is_deep else np.uint8
            self.engine.warmup(picture.height, picture.width, dtype=dtype, roi=self.roi)
        sink = Sink(self.target, source, picture, encoding, self.settings)
        say(f"{picture.width} x {picture.height} to {size[1]} x {size[0]}, by {sink.encoder}")
        return sink, colour

    def _write(self, sink: Sink, frame: Frame, before: Pixels, upscaled: Future[Pixels]) -> None:
        after, start = upscaled.result(), time.monotonic()
        if sink.write_frame(after, frame):
            self.monitor.encoding.finished(time.monotonic() - start)
            self.monitor.written(frame.arrived, before[self._region], after)
        else:
            self.monitor.delay.dropped()

    def _advise(self) -> bool:
        frames = self.monitor.delay.frames
        if frames < self._advice_due:
            return False
        self._advice_due = frames + _FRAMES_BEFORE_ADVICE
        slowest = max(
            self.engine.stats.p50 / self.engine.runner.depth, self.monitor.encoding.read().p50
        )
        if slowest / 1e3 * self.source.rate < 1 + _TOLERATED_DROPS:
            return False
        _log.warning(
            "%s", advice(self.engine, self.model, self._region, self.source.rate, self.monitor)
        )
        return True


def _settle(writes: deque[Future[None]], most: int) -> None:
    """Waits until no more than `most` are left, and raises what any has failed with."""
    while writes and (len(writes) > most or writes[0].done()):
        writes.popleft().result()
