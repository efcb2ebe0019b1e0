"""Between the decoder and the network. Live, only the newest frame waits; packets all do."""

import threading
from collections import deque
from collections.abc import Callable

from rs_engine.video.source import Frame, Item

_MOST_FRAMES, _MOST_ITEMS = 4, 10_000
_POLL_SECONDS = 0.05  # a signal's handler cannot notify


class Inbox:
    def __init__(self, live: bool, stopped: threading.Event, dropped: Callable[[], None]) -> None:
        self._live, self._stopped, self._dropped = live, stopped, dropped
        self._items: deque[Item] = deque()
        self._frames: deque[Frame] = deque()
        self._changed, self._ended = threading.Condition(), False

    @property
    def has_frame(self) -> bool:
        return bool(self._frames)

    def put(self, item: Item) -> None:
        with self._changed:
            if self._live and isinstance(item, Frame) and self._frames:
                self._items.remove(self._frames.pop())
                self._dropped()
            while len(self._frames) >= _MOST_FRAMES or len(self._items) >= _MOST_ITEMS:
                if self._stopped.is_set():
                    return
                self._changed.wait(_POLL_SECONDS)
            self._items.append(item)
            if isinstance(item, Frame):
                self._frames.append(item)
            self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def get(self) -> Item | None:
        """None at the end, or when the run is stopped."""
        with self._changed:
            while not (self._items or self._ended or self._stopped.is_set()):
                self._changed.wait(_POLL_SECONDS)
            if self._stopped.is_set() or not self._items:
                return None
            self._changed.notify_all()
            item = self._items.popleft()
            return self._frames.popleft() if isinstance(item, Frame) else item
