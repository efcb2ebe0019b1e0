"""Writes one sink in a thread of its own, so that one that stalls or fails holds up no other."""

import logging
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import av

from rs_engine.errors import OutputError
from rs_engine.video.address import reason
from rs_engine.video.contents import Contents
from rs_engine.video.feeds import VIDEO
from rs_engine.video.muxer import Muxer

_log = logging.getLogger(__name__)

_MOST_BYTES = 128 << 20  # waiting, which rides out a slow disk
_MOST_DELAY = 2.0  # seconds that a packet waits for a viewer
_RETRY_SECONDS, _STALLED_SECONDS, _POLL_SECONDS = 1.0, 5.0, 0.05
_MOST_EARLY = 10_000


@dataclass(frozen=True)
class SinkStats:
    """`error` is the latest fault, which a network sink may have recovered from."""

    address: str
    frames: int
    lost: int
    error: str | None


class Writer:
    """A sink is opened at a keyframe, so nothing is made or replaced until there is a frame.

    A live source's packets, and any for a network, are dropped when the sink falls far behind. A
    network sink that fails is reopened, unless it `is_alone` and has never worked.
    """

    def __init__(self, contents: Contents, stopped: threading.Event, *, is_alone: bool) -> None:
        self.contents, self._stopped, self._is_alone = contents, stopped, is_alone
        self._sink = sink = contents.sink
        self._may_drop = contents.source.is_live or sink.address.scheme is not None
        self._queue: deque[tuple[int, Any, float]] = deque()
        self._changed, self._bytes, self._is_ending = threading.Condition(), 0, False
        self._given = self._frames = self._taken = 0
        self._needs_key = self.has_failed = False
        self._cause: str | None = None
        self._told: set[str] = set()  # since it was last opened
        self._thread = threading.Thread(target=self._work, name="rs-stream sink", daemon=True)
        self._thread.start()

    @property
    def stats(self) -> SinkStats:
        with self._changed:
            waiting = sum(track == VIDEO for track, _, _ in self._queue)
            lost = max(0, self._given - self._frames - waiting - self._taken)
        return SinkStats(str(self._sink.address), self._frames, lost, self._cause)

    @property
    def error(self) -> OutputError | None:
        """Once it is closed: why it failed for good, or took no frame."""
        if self.has_failed or (self._given and not self._frames):
            return OutputError(f"cannot write {self._sink.address} ({self._cause})")
        return None

    def put(self, track: int, packet: Any) -> None:
        """The packet becomes its own."""
        with self._changed:
            self._given += track == VIDEO
            if self._may_drop:
                self._shed()
            while self._bytes > _MOST_BYTES and not (self.has_failed or self._stopped.is_set()):
                self._changed.wait(_POLL_SECONDS)
            self._needs_key &= not (track == VIDEO and packet.is_keyframe)
            if not self.has_failed and not (track == VIDEO and self._needs_key):
                self._queue.append((track, packet, time.monotonic()))
                self._bytes += packet.size
                self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._is_ending = True
            self._changed.notify_all()

    def join(self) -> None:
        """Waits for what is queued, unless the sink has stalled and the run cannot wait for it."""
        while self._thread.is_alive():
            before = self._bytes
            self._thread.join(_STALLED_SECONDS)
            is_patient = not self._may_drop and (self._sink.path or not self._stopped.is_set())
            if self._thread.is_alive() and self._bytes == before and not is_patient:
                self._cause, self.has_failed = "it stalled", not self._sink.address.scheme
                return

    def _shed(self) -> None:
        is_late = self._queue and time.monotonic() - self._queue[0][2] > _MOST_DELAY
        if self._bytes > _MOST_BYTES or (is_late and not self._sink.path):
            self._note("it cannot keep up", "%s is dropping frames (%s)")
            self._queue.clear()
            self._bytes, self._needs_key = 0, True

    def _note(self, cause: str, message: str) -> None:
        if cause not in self._told:
            self._told.add(cause)
            _log.warning(message, self._sink.address, cause)
        self._cause = cause

    def _next(self) -> tuple[int, Any] | None:
        with self._changed:
            self._taken = 0
            self._changed.wait_for(lambda: self._queue or self._is_ending)
            if not self._queue:
                return None
            track, packet, _ = self._queue.popleft()
            self._bytes, self._taken = self._bytes - packet.size, track == VIDEO
            self._changed.notify_all()
            return track, packet

    def _work(self) -> None:
        try:
            with ExitStack() as sidecars, ExitStack() as file:
                self._write(sidecars, file)
        except Exception as error:  # it is the run's to raise
            cause = reason(error.__cause__ if isinstance(error.__cause__, OSError) else error)
            if not self._is_alone:
                self._note(cause, "%s has failed (%s); the other sinks go on")
            with self._changed:
                self._cause, self.has_failed, self._bytes, self._taken = cause, True, 0, 0
                self._queue.clear()

    def _write(self, sidecars: ExitStack, file: ExitStack) -> None:
        sink, muxer, number = self._sink, None, 0
        early: deque[tuple[int, Any]] = deque(maxlen=_MOST_EARLY if self._may_drop else None)
        next_try, next_cut = float("-inf"), float("inf")
        for track, packet in iter(self._next, None):
            try:
                if track == VIDEO and packet.is_keyframe:
                    seconds = float(packet.pts * packet.time_base)
                    if seconds >= next_cut if muxer else time.monotonic() >= next_try:
                        file.close()
                        muxer = self._open(number, seconds, file)
                        if not number:
                            self.contents.sidecars.open(sidecars)
                            next_cut = seconds - 1e-3 if sink.segment else next_cut
                        while sink.segment and next_cut <= seconds:
                            next_cut += sink.segment
                        number += 1
                        self._told.clear()
                if muxer or not (number or track == VIDEO):
                    early.append((track, packet))
                while muxer and early:
                    self.contents.sidecars.write(*early[0])
                    muxer.write(*early.popleft())
                self._frames += bool(muxer and track == VIDEO)
            except (av.FFmpegError, OSError) as error:
                if not sink.address.scheme or (self._is_alone and not number):
                    raise
                self._note(reason(error), "lost the sink %s (%s): reconnecting")
                muxer, next_try = None, time.monotonic() + _RETRY_SECONDS
                early.clear()
                with suppress(av.FFmpegError, OSError):
                    file.close()
        with suppress(*(av.FFmpegError, OSError) if sink.address.scheme else ()):
            file.close()

    def _open(self, number: int, seconds: float, stack: ExitStack) -> Muxer:
        """A later segment starts at 0, but in MPEG-TS, whose segments can then be joined."""
        sink = self._sink
        origin = seconds if sink.segment and number and sink.kind != "mpegts" else 0
        stale = sink.existing_files() if sink.segment and sink.overwrite and not number else []
        muxer = Muxer(self.contents, sink.file(number), origin, stack)
        for path in stale:  # they would pass for the rest of this recording
            if path != sink.file(0):
                path.unlink()
        return muxer
