"""The three stages at once: a thread decodes, the engine's infers, and another encodes."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from rs_engine.engine import Engine
from rs_engine.pixels import Pixels
from rs_engine.video import klv
from rs_engine.video.advice import advice
from rs_engine.video.conversion import Conversion
from rs_engine.video.deinterlace import deinterlaced
from rs_engine.video.inbox import Inbox
from rs_engine.video.monitor import Monitor, Upscaled
from rs_engine.video.outputs import Outputs
from rs_engine.video.source import SILENT_SECONDS, Frame, Item, Passenger, Source, packet_like
from rs_engine.video.viewport import Box, Viewport

_log = logging.getLogger(__name__)

_MOST_WRITES = 1000  # of packets waiting for the encoder's thread
_FRAMES_BEFORE_ADVICE, _TOLERATED_DROPS = 8, 0.1
_LONGEST_PAUSE = 10  # seconds, when a file is played in real time


class Decoding:
    """The thread that fills an inbox. If `paced`, it plays a file in real time."""

    def __init__(
        self, source: Source, inbox: Inbox, stopped: threading.Event, *, paced: bool
    ) -> None:
        self._source, self._inbox, self._stopped, self._is_paced = source, inbox, stopped, paced
        self.ready = threading.Event()  # a paced file's clock starts when this is set
        self.error: Exception | None = None
        # A daemon, since nothing can interrupt a read from a pipe.
        self._thread = threading.Thread(target=self._work, name="rs-stream source", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopped.set()
        self.ready.set()
        self._thread.join(SILENT_SECONDS + 1)

    def _work(self) -> None:
        try:
            items = deinterlaced(self._source.items())
            for item in self._paced(items) if self._is_paced else items:
                self._inbox.put(item)
        except Exception as error:  # it is the run's to raise
            self.error = error
        finally:
            self._inbox.end()

    def _paced(self, items: Iterator[Item]) -> Iterator[Item]:
        origin = None
        for item in items:
            if not isinstance(item, Frame):
                yield item
            elif origin is None:
                yield item
                self.ready.wait()
                origin = time.monotonic() - item.seconds
            else:
                self._stopped.wait(min(origin + item.seconds - time.monotonic(), _LONGEST_PAUSE))
                yield Frame(item.picture, time.monotonic())


@dataclass
class Flow:
    """Takes items through the engine to the sinks, in order."""

    source: Source
    engine: Engine
    conversion: Conversion
    viewport: Viewport
    outputs: Outputs
    monitor: Monitor
    on_frame: Callable[[Upscaled], object] | None
    advises: bool  # whether it should say so when it cannot keep up

    def run(self, items: Iterator[Item]) -> None:
        engine, conversion, depth = self.engine, self.conversion, self.engine.runner.depth
        running: deque[Future[Pixels]] = deque(maxlen=depth)
        frames: deque[Future[None]] = deque()
        packets: deque[Future[None]] = deque()
        advice_due = _FRAMES_BEFORE_ADVICE
        with ThreadPoolExecutor(1, "rs-stream encoder") as encoder:
            for item in items:
                region = self.viewport.region
                if isinstance(item, Passenger):
                    packets.append(encoder.submit(self._pass, item, region))
                    _settle(packets, _MOST_WRITES)
                    continue
                pixels = conversion.pixels(item.picture)
                result = engine.submit(conversion.for_engine(pixels), roi=conversion.roi(region))
                running.append(result)
                frames.append(encoder.submit(self._write, item, pixels, region, result))
                # The next frame is taken only when it can start, so that it is the newest.
                if len(running) == depth:
                    wait([running[0]])
                _settle(frames, depth)
                if self.advises and self.monitor.delay.frames >= advice_due:
                    advice_due += _FRAMES_BEFORE_ADVICE
                    self._advise(region)
            _settle(frames, 0)
            _settle(packets, 0)

    def _pass(self, passenger: Passenger, region: Box) -> None:
        packet = passenger.packet
        if region != self.viewport.frame and self.source.tracks[passenger.track].name == "klv":
            packet = packet_like(packet, klv.restated(bytes(packet), self.viewport.share(region)))
        if packet.size:
            self.outputs.write_packet(passenger.track, packet)

    def _write(self, frame: Frame, pixels: Pixels, region: Box, result: Future[Pixels]) -> None:
        after, start = result.result(), time.monotonic()
        picture = self.outputs.write_frame(self.conversion.picture(after, pixels, region), frame)
        self.monitor.encoding.finished(time.monotonic() - start)
        upscaled = Upscaled(picture, frame.picture, region, frame.seconds, self.conversion)
        self.monitor.written(frame.arrived, upscaled)
        if self.on_frame:
            self.on_frame(upscaled)

    def _advise(self, region: Box) -> None:
        engine, rate = self.engine, self.source.rate
        slowest = max(engine.stats.p50 / engine.runner.depth, self.monitor.encoding.read().p50)
        if slowest / 1e3 * rate >= 1 + _TOLERATED_DROPS:
            self.advises = False
            model = str(engine.config.model)
            _log.warning("%s", advice(engine, model, region.slices, rate, self.monitor))


def _settle(writes: deque[Future[None]], most: int) -> None:
    """Waits until no more than `most` are left, and raises what any has failed with."""
    while writes and (len(writes) > most or writes[0].done()):
        writes.popleft().result()
