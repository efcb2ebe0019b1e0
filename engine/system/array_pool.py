"""Large arrays whose memory is used again, since the system clears every page that it hands out."""

import weakref
from collections import deque
from contextlib import suppress
from math import prod

import numpy as np

from rs_engine.pixels import DType, Pixels

_LEAST_BYTES = 4 << 20  # the C library keeps smaller ones itself
_MOST_IDLE, _MOST_BYTES = 4, 96 << 20


class ArrayPool:
    """An array's memory comes back when its last view is dropped, in any thread.

    It takes no lock, as the garbage collector may return an array in the middle of a call.
    """

    def __init__(self) -> None:
        self._idle: deque[Pixels] = deque(maxlen=_MOST_IDLE)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Pixels:
        size = prod(shape) * dtype.itemsize
        if not _LEAST_BYTES <= size <= _MOST_BYTES:
            return np.empty(shape, dtype)
        memory = self._reused(size)
        # Through a memoryview, or NumPy would make `memory` the base of every view.
        root = np.frombuffer(memory.data, dtype, prod(shape))
        weakref.finalize(root, self._idle.append, memory).atexit = False
        return root.reshape(shape)

    def close(self) -> None:
        """Frees what is idle. Arrays that are still in use stay valid."""
        self._idle, idle = deque(maxlen=0), self._idle
        idle.clear()

    def _reused(self, size: int) -> Pixels:
        with suppress(IndexError):
            for _ in range(len(self._idle)):
                if size <= len(memory := self._idle.pop()) <= 4 * size:
                    return memory
                self._idle.appendleft(memory)
        return np.empty(size, np.uint8)
