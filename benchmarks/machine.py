"""The hardware and the versions that a result belongs to."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import psutil

from rs_engine.cuda.context import Device
from rs_engine.errors import BackendError
from rs_engine.selection import registry
from rs_engine.system import libraries

_PACKAGES = ("rs-engine", "torch", *registry.packages())


@dataclass(frozen=True)
class Machine:
    date: str
    platform: str
    processor: str
    cores: int
    memory_gb: float
    versions: dict[str, str]

    @classmethod
    def here(cls) -> "Machine":
        return cls(
            date.today().isoformat(),
            f"{platform.platform()}, Python {platform.python_version()}",
            processor(),
            libraries.cores(),
            round(psutil.virtual_memory().total / 1e9, 1),
            libraries.versions(_PACKAGES),
        )


def processor() -> str:
    """The processor's name. On Linux, `platform` knows only its architecture."""
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def find_gpu(number: int | None = None) -> Device | None:
    """The GPU with that number, which must be there; or else the first, or None."""
    try:
        return Device.find(number or 0)
    except BackendError:
        if number is None:
            return None
        raise
