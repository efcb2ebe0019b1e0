"""Reads memory and the device's sensors in the background while a contender runs."""

import gc
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from statistics import fmean
from typing import Protocol

import psutil

from rs_bench.speed.results import Conditions
from rs_bench.speed.sensors import jetson
from rs_engine.cuda.context import Context, Device
from rs_engine.cuda.memory import bytes_in_use
from rs_engine.errors import BackendError, reported_as

_INTERVAL = 0.05


class Sensor(Protocol):
    def power_mode(self) -> str | None: ...

    def read(self) -> Conditions: ...


def find_sensor(gpu: Device | None) -> Sensor:
    if jetson.rails():
        return jetson.Jetson()
    if gpu is None:
        raise BackendError("only a GPU or a Jetson reports it")
    with reported_as(BackendError, "NVML cannot be used"):
        from rs_bench.speed.sensors.nvml import Nvml

        return Nvml(gpu)


class Watch:
    def __init__(self, context: Context | None, sensor: Sensor | None) -> None:
        self._context, self._sensor, self._process = context, sensor, psutil.Process()
        self._readings: list[Conditions] = []
        self._memory = [self._in_use()]

    def sample(self) -> None:
        self._memory.append(self._in_use())
        if self._sensor:
            self._readings.append(self._sensor.read())

    def peak_megabytes(self) -> tuple[float, float | None]:
        """The most memory used on the host and on the device, above that at the start."""
        self.sample()
        host, device = ((max(used) - used[0]) / 1e6 for used in zip(*self._memory, strict=True))
        return host, device if self._context else None

    def conditions(self) -> Conditions:
        """Since the last call. The first half is left out, as NVML averages over a second."""
        self.sample()
        readings, self._readings = self._readings, []
        late = readings[len(readings) // 2 :]

        def mean(name: str) -> float | None:
            values = [value for one in late if (value := getattr(one, name)) is not None]
            return fmean(values) if values else None

        throttling = sorted({reason for one in late for reason in one.throttling})
        return Conditions(mean("watts"), mean("megahertz"), mean("celsius"), tuple(throttling))

    def _in_use(self) -> tuple[int, int]:
        host = self._process.memory_info().rss
        if self._context is None:
            return host, 0
        with self._context:
            return host, bytes_in_use()


@contextmanager
def watching(gpu: Device | None, sensor: Sensor | None) -> Iterator[Watch]:
    gc.collect()
    with ExitStack() as stack:
        watch = Watch(stack.enter_context(closing(Context(gpu))) if gpu else None, sensor)
        stopped = threading.Event()

        def poll() -> None:
            while not stopped.wait(_INTERVAL):
                watch.sample()

        stack.callback(stack.enter_context(ThreadPoolExecutor(1)).submit(poll).result)
        stack.callback(stopped.set)
        yield watch
