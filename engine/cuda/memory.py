"""Device memory and pinned host memory."""

import ctypes
from abc import ABC, abstractmethod

import numpy as np

from rs_engine.cuda import driver
from rs_engine.pixels import Pixels

_PORTABLE = 1  # pinned for every GPU, not for this context alone


def bytes_in_use() -> int:
    """The memory in use on the whole device, by any process."""
    free, total = driver.call("cuMemGetInfo")
    return int(total - free)


class _Memory(ABC):
    """A block that is empty until it is reserved, and then only grows."""

    def __init__(self) -> None:
        self.address = self.size = 0

    def reserve(self, size: int) -> None:
        """Makes the block at least this large.

        Growing moves the block and loses its contents, so nothing may be using it.
        """
        if size > self.size:
            self.close()
            self.address, self.size = self._allocate(size), size

    def close(self) -> None:
        address, self.address, self.size = self.address, 0, 0
        if address:
            self._free(address)

    @abstractmethod
    def _allocate(self, size: int) -> int: ...

    @abstractmethod
    def _free(self, address: int) -> None: ...


class DeviceMemory(_Memory):
    def fill(self, data: bytes) -> None:
        self.reserve(max(1, len(data)))
        driver.call("cuMemcpyHtoD", self.address, data, len(data))
        # The copy may return once staged, and our streams do not wait for the default one.
        driver.call("cuStreamSynchronize", 0)

    def _allocate(self, size: int) -> int:
        return int(driver.call("cuMemAlloc", size))

    def _free(self, address: int) -> None:
        driver.call("cuMemFree", address)


class PinnedMemory(_Memory):
    def view(self, size: int) -> Pixels:
        """The first bytes. The array does not keep the block alive."""
        return np.frombuffer(
            memoryview((ctypes.c_byte * size).from_address(self.address)), np.uint8
        )

    def _allocate(self, size: int) -> int:
        return int(driver.call("cuMemHostAlloc", size, _PORTABLE))

    def _free(self, address: int) -> None:
        driver.call("cuMemFreeHost", address)
