"""Pinned arrays that become the caller's, so that a result is never copied on the host."""

import threading
import weakref
from math import prod

import numpy as np

from rs_engine.cuda.context import Context, Device
from rs_engine.cuda.memory import PinnedMemory
from rs_engine.errors import BackendError
from rs_engine.pixels import DType, Pixels


class ResultPool:
    """Lends at most `limit` pinned bytes, and ordinary memory beyond that.

    A block comes back when the last view of its array is dropped, in any thread. Arrays stay
    valid after `close()`: the pool keeps the context alive until the last one is gone.
    """

    def __init__(self, device: Device, limit: int) -> None:
        self._context = Context(device)
        self._limit = limit
        # Re-entrant, because the garbage collector can return a block in the middle of a call.
        self._lock = threading.RLock()
        self._blocks: list[PinnedMemory] = []
        self._idle: list[PinnedMemory] = []
        self._closed = False

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Pixels:
        size = prod(shape) * dtype.itemsize
        with self._lock:
            block = self._reuse(size) or self._pin(size)
        if block is None:
            return np.empty(shape, dtype)
        root = block.view(size)
        weakref.finalize(root, self._give_back, block).atexit = False
        return root.view(dtype).reshape(shape)

    def holds(self, array: Pixels) -> bool:
        address = array.ctypes.data
        with self._lock:
            return any(0 <= address - block.address < block.size for block in self._blocks)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._drain()

    def _reuse(self, size: int) -> PinnedMemory | None:
        block = next((block for block in self._idle if size <= block.size <= 2 * size), None)
        if block is not None:
            self._idle.remove(block)
        return block

    def _pin(self, size: int) -> PinnedMemory | None:
        def room() -> int:
            return self._limit - sum(block.size for block in self._blocks)

        while size > room() and size <= self._limit and self._idle:
            self._free(self._idle.pop(0))
        if size > room():
            return None
        block = PinnedMemory()
        try:
            with self._context:
                block.reserve(size)
        except BackendError:
            return None  # the system's own limit on pinning is lower than ours
        self._blocks.append(block)
        return block

    def _give_back(self, block: PinnedMemory) -> None:
        with self._lock:
            self._idle.append(block)
            if self._closed:
                self._drain()

    def _drain(self) -> None:
        while self._idle:
            self._free(self._idle.pop())
        if not self._blocks and self._limit:
            self._limit = 0
            self._context.close()

    def _free(self, block: PinnedMemory) -> None:
        with self._context:
            block.close()
        self._blocks.remove(block)
