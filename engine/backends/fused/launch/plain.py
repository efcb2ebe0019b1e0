"""The variants and arguments of the steps that are not convolutions."""

import ctypes
from math import ceil

from rs_engine.backends.fused.graph.network import MaxPool, Plane, Pointwise
from rs_engine.backends.fused.launch.contract import Addresses, Launch
from rs_engine.backends.fused.launch.variant import Variant, pointer_to_pixels
from rs_engine.cuda.kernel import Argument
from rs_engine.pixels import DType, Shape

_VALUES = 4096  # for each program


class ReadLaunch(Launch):
    _BLOCK = 512

    def __init__(self, plane: Plane, dtype: DType) -> None:
        self._plane, self._dtype = plane, dtype

    def _variant(self) -> Variant:
        return Variant(
            "plain",
            "read_image",
            {"image": pointer_to_pixels(self._dtype), "plane": "*fp16", "pixels": "i32"},
            {"BANDS": self._plane.channels, "WIDTH": self._plane.width, "BLOCK": self._BLOCK},
            {"num_warps": 8},
        )

    def bind(self, image: Shape, at: Addresses) -> tuple[int, list[Argument]]:
        return ceil(image.pixels / self._BLOCK), [
            *map(ctypes.c_uint64, (at.buffers.image, at.planes[self._plane])),
            ctypes.c_int32(image.pixels),
        ]


class PointwiseLaunch(Launch):
    def __init__(self, step: Pointwise) -> None:
        self._step, self._block = step, _VALUES // step.output.width

    def _variant(self) -> Variant:
        step = self._step
        return Variant(
            "plain",
            "pointwise",
            {
                "sources": ["*fp16"] * len(step.sources),
                "output": "*fp16",
                "low": "fp32",
                "high": "fp32",
                "pixels": "i32",
            },
            {
                "OPERATION": step.operation,
                "PITCHES": tuple(plane.width for plane in step.sources),
                "SPREADS": tuple(int(plane.channels > 1) for plane in step.sources),
                "CHANNELS": step.output.channels,
                "WIDTH": step.output.width,
                "BLOCK": self._block,
            },
            {"num_warps": 4},
        )

    def bind(self, image: Shape, at: Addresses) -> tuple[int, list[Argument]]:
        pixels = image.scaled(self._step.output.scale).pixels
        return ceil(pixels / self._block), [
            *(ctypes.c_uint64(at.planes[plane]) for plane in self._step.planes),
            *map(ctypes.c_float, self._step.bounds),
            ctypes.c_int32(pixels),
        ]


class PoolLaunch(Launch):
    def __init__(self, step: MaxPool) -> None:
        self._step, self._block = step, _VALUES // step.output.width

    def _variant(self) -> Variant:
        step = self._step
        return Variant(
            "plain",
            "max_pool",
            {"source": "*fp16", "output": "*fp16", "batch": "i32", "height": "i32", "width": "i32"},
            {
                "SIZE": step.size,
                "STRIDE": step.source.scale // step.output.scale,
                "PADDING": step.padding,
                "WIDTH": step.output.width,
                "BLOCK": self._block,
            },
            {"num_warps": 4},
        )

    def bind(self, image: Shape, at: Addresses) -> tuple[int, list[Argument]]:
        shape = image.scaled(self._step.output.scale)
        return ceil(shape.pixels / self._block), [
            *(ctypes.c_uint64(at.planes[plane]) for plane in self._step.planes),
            *map(ctypes.c_int32, shape),
        ]
