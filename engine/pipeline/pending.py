"""Work that has been started, and whose result can be waited for or given up."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from rs_engine.pipeline.runners.contract import InFlight

Value = TypeVar("Value")
Next = TypeVar("Next")


class Pending(Generic[Value]):
    """Some batches in flight, and the host's step that turns their tiles into a value.

    Once `result` or `abandon` has returned or raised, nothing more is written to any array.
    """

    def __init__(self, finish: Callable[[], Value], batches: Sequence[InFlight] = ()) -> None:
        self._finish, self._batches = finish, batches

    def then(self, step: Callable[[Value], Next]) -> "Pending[Next]":
        return Pending(lambda: step(self._finish()), self._batches)

    def wait(self) -> None:
        """For the batches alone."""
        try:
            for batch in self._batches:
                batch.wait()
        except BaseException:
            self.abandon()
            raise

    def result(self) -> Value:
        self.wait()
        return self._finish()

    def abandon(self) -> None:
        for batch in self._batches:
            batch.abandon()

    @property
    def reran_in_fp32(self) -> bool:
        """Whether any tile overflowed and was made again. It is known after `wait`."""
        return any(batch.reran_in_fp32 for batch in self._batches)


def in_order(started: Iterator[Pending[Value]], depth: int) -> Iterator[Value]:
    """Their results, with `depth` in flight."""
    waiting: deque[Pending[Value]] = deque()
    try:
        while True:
            try:
                waiting.append(next(started))
            except Exception as error:
                # The frames before the end, or before a failure, are still owed.
                while waiting:
                    yield waiting.popleft().result()
                if isinstance(error, StopIteration):
                    return
                raise
            if len(waiting) == depth:
                yield waiting.popleft().result()
    except Exception:
        for pending in waiting:
            pending.abandon()
        raise
