"""Counts frames, and keeps the latest latencies."""

import threading
from collections import deque
from dataclasses import dataclass

import numpy as np

_REMEMBERED = 1000


@dataclass(frozen=True)
class Stats:
    """Latencies are of the last 1,000 frames, in milliseconds, and 0 before the first."""

    frames: int
    dropped: int
    p50: float
    p95: float
    p99: float


class Meter:
    """Safe among threads."""

    def __init__(self) -> None:
        self._lock, self._seconds = threading.Lock(), deque[float](maxlen=_REMEMBERED)
        self.frames = self._dropped = 0

    def finished(self, seconds: float) -> None:
        with self._lock:
            self.frames += 1
            self._seconds.append(seconds)

    def dropped(self) -> None:
        with self._lock:
            self._dropped += 1

    def read(self) -> Stats:
        with self._lock:
            frames, dropped, seconds = self.frames, self._dropped, list(self._seconds)
        return Stats(frames, dropped, *(1e3 * np.percentile(seconds or [0], [50, 95, 99])).tolist())
