"""What viewers are told. Each asks at its own pace, for the latest frame or one that it holds."""

import secrets
import threading
import time

from rs_engine.errors import InputError
from rs_engine.pipeline.frames import Roi
from rs_engine.video.monitor import Monitor, Upscaled
from rs_engine.video.preview.pictures import View, pictures_of
from rs_engine.video.viewport import Viewport

# However many ask, and however often, pictures take at most a third of one core.
_LEAST_REST, _REST_FOR_WORK = 0.05, 2
_MOST_HELD = 4


class Scene:
    """Safe among the server's threads."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._lock, self._run = monitor, threading.Lock(), secrets.token_hex(4)
        self._viewport: Viewport | None = None
        self._geometry: dict[str, object] = {}
        self._held: dict[str, Upscaled] = {}
        self._drawn: tuple[str, dict[str, object]] = ("", {})
        self._next_drawing = 0.0

    def show(self, viewport: Viewport, turn: tuple[float, ...], pixel_shape: float) -> None:
        """`turn` is the a, b, c and d of a player's transform."""
        self._geometry = {"turn": turn, "pixel_shape": pixel_shape, "size": viewport.size[::-1]}
        self._viewport = viewport

    def facts(self, view: View, held: str, shown: str) -> dict[str, object]:
        """With pictures, unless they are those whose key the viewer has `shown`."""
        facts: dict[str, object] = self._geometry | self._monitor.figures()
        with self._lock:
            time.sleep(max(0, self._next_drawing - time.monotonic()))
            if (latest := self._monitor.latest) is None:
                return facts
            frame, start = self._held.get(held, latest[0]), time.monotonic()
            key = f"{self._name(frame)} {view}"
            if key not in (shown, self._drawn[0]):
                self._drawn = key, pictures_of(frame, view)
                now = time.monotonic()
                self._next_drawing = now + max(_LEAST_REST, _REST_FOR_WORK * (now - start))
            facts |= {"key": key, "region": frame.region, "is_held": held in self._held}
            facts["age"] = time.monotonic() - latest[1]
            return facts | ({} if key == shown else self._drawn[1])

    def hold(self) -> str:
        """Keeps the latest frame for a viewer who has paused, and gives its name."""
        with self._lock:
            if (latest := self._monitor.latest) is None:
                return ""
            self._held[name := self._name(latest[0])] = latest[0]
            self._held = dict(list(self._held.items())[-_MOST_HELD:])
            return name

    def move(self, roi: Roi | None) -> None:
        if self._viewport is None:
            raise InputError("there is no picture yet")
        self._viewport.move(roi)

    def _name(self, frame: Upscaled) -> str:
        return f"{self._run}-{frame.seconds:.6f}"
