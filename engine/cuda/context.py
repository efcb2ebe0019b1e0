"""A device's primary context, and the facts about the device that plans depend on."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import index

from rs_engine.config import Devices
from rs_engine.cuda import driver
from rs_engine.errors import BackendError, InputError

HOPPER = 90


@dataclass(frozen=True)
class Device:
    ordinal: int
    name: str
    capability: int  # 90 for sm_90
    multiprocessors: int
    memory: int
    driver: int = 0  # its CUDA: 12060 for 12.6

    @classmethod
    def find(cls, ordinal: int) -> "Device":
        driver.initialise()
        count = driver.call("cuDeviceGetCount")
        if not 0 <= ordinal < count:
            raise BackendError(f"there is no GPU {ordinal}: this machine has {count}, from 0")
        handle = driver.call("cuDeviceGet", ordinal)

        def attribute(name: str) -> int:
            key = getattr(driver.bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(driver.call("cuDeviceGetAttribute", key, handle))

        return cls(
            ordinal,
            driver.call("cuDeviceGetName", 256, handle).split(b"\0")[0].decode(),
            10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
            attribute("MULTIPROCESSOR_COUNT"),
            int(driver.call("cuDeviceTotalMem", handle)),
            driver.version(),
        )

    def bus_address(self) -> str:
        text = driver.call("cuDeviceGetPCIBusId", 32, driver.call("cuDeviceGet", self.ordinal))
        return str(text.split(b"\0")[0].decode())


def find_devices(choice: Devices) -> list[Device]:
    """The first, if none is named."""
    if isinstance(choice, str) and choice == "all":
        driver.initialise()
        return [Device.find(ordinal) for ordinal in range(driver.call("cuDeviceGetCount") or 1)]
    try:
        ordinals = [*map(index, choice if isinstance(choice, Iterable) else [choice or 0])]
    except TypeError:
        ordinals = []
    if not ordinals or len(set(ordinals)) < len(ordinals):
        raise InputError(f"a device is a GPU's number, several distinct ones or all; not {choice}")
    return [Device.find(ordinal) for ordinal in ordinals]


class Context:
    """One reference to a device's primary context.

    `with context:` makes it current in this thread and then restores whatever the host had.
    Everything else in this package expects to be called inside such a block.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self._device_handle = driver.call("cuDeviceGet", device.ordinal)
        self._handle = driver.call("cuDevicePrimaryCtxRetain", self._device_handle)

    def __enter__(self) -> None:
        driver.call("cuCtxPushCurrent", self._handle)

    def __exit__(self, *_: object) -> None:
        driver.call("cuCtxPopCurrent")

    def close(self) -> None:
        driver.call("cuDevicePrimaryCtxRelease", self._device_handle)
