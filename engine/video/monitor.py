"""How a stream is doing. The stream only leaves things here, so no reader can hold it up."""

import time
from collections import deque
from dataclasses import asdict

from rs_engine.pipeline.stats import Meter
from rs_engine.pixels import Pixels

_RATE_SECONDS = 5


class Monitor:
    def __init__(self) -> None:
        self.delay = Meter()  # from a frame's arrival until it has been written
        self.encoding = Meter()
        self.latest: tuple[Pixels, Pixels] | None = None  # before and after
        self._written: deque[float] = deque(maxlen=1000)

    def written(self, arrived: float, before: Pixels, after: Pixels) -> None:
        self.latest, now = (before, after), time.monotonic()
        self._written.append(now)
        self.delay.finished(now - arrived)

    def figures(self) -> dict[str, float]:
        now = time.monotonic()
        recent = [moment for moment in list(self._written) if moment > now - _RATE_SECONDS]
        span = recent[-1] - recent[0] if recent else 0
        return asdict(self.delay.read()) | {"rate": (len(recent) - 1) / span if span else 0}
