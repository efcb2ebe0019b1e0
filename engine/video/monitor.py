"""How a stream is doing. The stream only leaves things here, so no reader can hold it up."""

import time
from collections import deque
from dataclasses import asdict, dataclass, field

import av

from rs_engine.pipeline.stats import Meter
from rs_engine.pixels import Pixels
from rs_engine.video.conversion import Conversion
from rs_engine.video.viewport import Box

_RATE_SECONDS = 5


@dataclass(frozen=True, eq=False)
class Upscaled:
    """One frame that has gone to the sinks. It stays valid, and is not to be changed."""

    picture: av.VideoFrame  # as it was encoded
    original: av.VideoFrame  # all of it, as it was decoded
    region: Box  # the part of the original that `picture` shows
    seconds: float  # its time in the video
    conversion: Conversion = field(repr=False)

    def rgb(self) -> Pixels:
        """The picture as (height, width, 3) of uint8."""
        return self.conversion.as_rgb(self.picture, (self.picture.height, self.picture.width))


class Monitor:
    """A stream's meters, and its latest frame."""

    def __init__(self) -> None:
        self.delay = Meter()  # from a frame's arrival until its packets are with the sinks
        self.encoding = Meter()
        self.latest: tuple[Upscaled, float] | None = None  # and when it was written
        self._written: deque[float] = deque(maxlen=1000)

    def written(self, arrived: float, frame: Upscaled) -> None:
        self.latest = frame, (now := time.monotonic())
        self._written.append(now)
        self.delay.finished(now - arrived)

    def figures(self) -> dict[str, float]:
        now = time.monotonic()
        recent = [moment for moment in list(self._written) if moment > now - _RATE_SECONDS]
        span = recent[-1] - recent[0] if recent else 0
        return asdict(self.delay.read()) | {"rate": (len(recent) - 1) / span if span else 0}
