"""A plan for the fake driver that repeats each pixel, and takes a millisecond."""

import numpy as np

from rs_engine.backends.contract import Work
from rs_engine.cuda.context import Device
from rs_engine.graph.info import ModelInfo
from rs_engine.pipeline.runners.device import DeviceRunner
from rs_engine.pixels import Shape
from support.fake_driver import memory

INFO = ModelInfo(scale=2, bands=3, output_bands=3, halo=2, halo_error=0)
TILE = Shape(1, 32, 32)
POISON = 7  # a frame filled with this overflows


def doubled(frame):
    return frame.repeat(2, -3).repeat(2, -2)


class DoublingPlan:
    precision = "fp16"

    def __init__(self, driver):
        self._driver = driver

    def scratch_bytes(self, shape, dtype):
        return 3 * dtype.itemsize * shape.pixels

    def bind(self, stream, shape, dtype, buffers, once):
        size = 3 * shape.pixels * dtype.itemsize
        image, scratch = (buffers.image, size), (buffers.scratch, size)
        result, status = (buffers.result, 4 * size), (buffers.status, 4)

        def run():
            memory(*scratch)[:] = memory(*image)
            tiles = memory(*scratch).view(dtype).reshape(*shape, 3)
            memory(*result).view(dtype)[:] = doubled(tiles).ravel()
            if (tiles == POISON).all():
                memory(*status).view(np.float32)[:] = np.inf

        touched = [image], [scratch, result, status]
        return Work(lambda: self._driver.enqueue(stream.handle, run, *touched, 1), capturable=True)

    def close(self):
        pass


def open_runner(driver, ordinal=0):
    return DeviceRunner(Device.find(ordinal), lambda: DoublingPlan(driver), INFO)


def assert_doubled(results, sources):
    for result, source in zip(results, sources, strict=True):
        assert np.array_equal(result, doubled(source))
