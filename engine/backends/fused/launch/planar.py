"""The variants and arguments of a planar model's first and last steps."""

import ctypes
from math import ceil

from rs_engine.backends.fused.graph.network import Network, WritePlanar
from rs_engine.backends.fused.launch.contract import Addresses, Launch
from rs_engine.backends.fused.launch.variant import Variant, pointer_to_pixels
from rs_engine.cuda.kernel import Argument
from rs_engine.pixels import EXACT_WHITE, DType, Shape


class ReadPlanarLaunch(Launch):
    _BLOCK = 256

    def __init__(self, network: Network, dtype: DType) -> None:
        self._plane, self._dtype = network.image, dtype
        self._ends = (0, *(bands.stop for bands in network.planar))

    def _variant(self) -> Variant:
        plane, image = self._plane, pointer_to_pixels(self._dtype)
        return Variant(
            "planar",
            "read_planar",
            {"image": image, "plane": "*fp16", "pixels": "i32", "area": "i32"},
            {
                "WHITE": EXACT_WHITE,
                "ENDS": self._ends,
                "BANDS": plane.channels,
                "WIDTH": plane.width,
                "BLOCK": self._BLOCK,
            },
            {"num_warps": 8},
        )

    def bind(self, image: Shape, at: Addresses) -> tuple[int, list[Argument]]:
        return ceil(image.pixels / self._BLOCK), [
            *map(ctypes.c_uint64, (at.buffers.image, at.planes[self._plane])),
            *map(ctypes.c_int32, (image.pixels, image.height * image.width)),
        ]


class WritePlanarLaunch(Launch):
    _BLOCK = 1024

    def __init__(self, step: WritePlanar, dtype: DType) -> None:
        self._step, self._dtype, self._count = step, dtype, step.bands.stop - step.bands.start

    def _variant(self) -> Variant:
        step = self._step
        return Variant(
            "planar",
            "write_planar",
            {
                "blocks": "*fp16",
                "picture": pointer_to_pixels(self._dtype),
                "status": "*fp32",
                "height": "i32",
                "width": "i32",
            },
            {
                "WHITE": EXACT_WHITE,
                "FIRST": step.bands.start,
                "COUNT": self._count,
                "BANDS": step.source.channels // step.shuffle**2,
                "SHUFFLE": step.shuffle,
                "WIDTH": step.source.width,
                "BLOCK": self._BLOCK,
            },
            {"num_warps": 4},
        )

    def bind(self, image: Shape, at: Addresses) -> tuple[int, list[Argument]]:
        step, buffers = self._step, at.buffers
        batch, height, width = image.scaled(step.source.scale)
        pieces = ceil(width * step.shuffle * self._count / self._BLOCK)
        return batch * height * step.shuffle * pieces, [
            *map(ctypes.c_uint64, (at.planes[step.source], buffers.result, buffers.status)),
            *map(ctypes.c_int32, (height, width)),
        ]
