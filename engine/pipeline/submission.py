"""A bounded queue of frames, and the one thread that takes them through the pipeline in order."""

import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any, TypeAlias

from rs_engine.errors import BackendError, DroppedError
from rs_engine.pipeline.pending import Pending
from rs_engine.pipeline.stats import Meter
from rs_engine.pixels import Pixels

Start: TypeAlias = Callable[[], Pending[Pixels]]


class Submitted(Future[Pixels]):
    """A concurrent.futures.Future that asyncio can also await."""

    def __await__(self) -> Generator[Any, None, Pixels]:
        import asyncio  # late: whoever awaits has imported it

        return asyncio.wrap_future(self).__await__()


class Queue:
    """The submitted frames. At most `size` wait, beside the `depth` that are in flight."""

    def __init__(self, size: int, depth: int, drop: bool, meter: Meter) -> None:
        self._size, self._depth, self._drop, self._meter = size, depth, drop, meter
        self._waiting: deque[tuple[Submitted, Start]] = deque()
        self._changed, self._closed = threading.Condition(), False
        self._thread: threading.Thread | None = None

    def put(self, start: Start, *, is_started: bool) -> Submitted:
        """A frame that has been started on the GPU cannot be cancelled or dropped."""
        future, dropped = Submitted(), None
        if is_started:
            future.set_running_or_notify_cancel()
        with self._changed:
            if self._drop and len(self._waiting) >= self._size:
                dropped = next((item for item in self._waiting if not item[0].running()), None)
            if dropped:
                self._waiting.remove(dropped)
            elif threading.current_thread() is not self._thread:  # a callback would wait for itself
                self._changed.wait_for(lambda: len(self._waiting) < self._size or self._closed)
            if self._closed:
                raise BackendError("the engine is closed")
            self._waiting.append((future, start))
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="rs-engine", daemon=True)
                self._thread.start()
            self._changed.notify_all()
        if dropped and dropped[0].set_running_or_notify_cancel():
            self._meter.dropped()
            dropped[0].set_exception(DroppedError("a newer frame took this one's place"))
        return future

    def close(self) -> None:
        """Frames that were submitted are finished first."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _work(self) -> None:
        running: deque[tuple[Submitted, Pending[Pixels]]] = deque()
        while self._step(running):
            pass

    def _step(self, running: deque[tuple[Submitted, Pending[Pixels]]]) -> bool:
        """A function of its own, so that an idle thread holds no frame or result."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or running or self._closed)
            taken = (
                self._waiting.popleft() if self._waiting and len(running) < self._depth else None
            )
            self._changed.notify_all()
        if not taken and not running:
            return False
        future = (taken or running[0])[0]
        try:
            if not taken:
                future.set_result(running.popleft()[1].result())
            elif future.running() or future.set_running_or_notify_cancel():
                running.append((future, taken[1]()))
        except Exception as error:
            future.set_exception(error)
        return True
