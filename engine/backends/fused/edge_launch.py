"""The variants and arguments of the kernels that read and write the caller's pixels."""

import ctypes
from math import ceil, gcd

import numpy as np

from rs_engine.backends.fused.network import Network
from rs_engine.backends.fused.variant import Variant
from rs_engine.cuda.kernel import Argument
from rs_engine.pixels import DType, Shape

_BLOCK = 512


def _pointer_to(dtype: DType) -> str:
    return "*u8" if dtype == np.uint8 else "*fp32"


class ReadLaunch:
    def __init__(self, network: Network, dtype: DType) -> None:
        self.variant = Variant(
            "edges",
            "read_image",
            {"image": _pointer_to(dtype), "plane": "*fp16", "pixels": "i32"},
            {"BANDS": network.image.channels, "WIDTH": network.image.width, "BLOCK": _BLOCK},
            {"num_warps": 8},
        )

    def bind(self, shape: Shape, image: int, plane: int) -> tuple[int, list[Argument]]:
        arguments = [*map(ctypes.c_uint64, (image, plane)), ctypes.c_int32(shape.pixels)]
        return ceil(shape.pixels / _BLOCK), list(arguments)


class WriteLaunch:
    def __init__(self, network: Network, dtype: DType) -> None:
        self._shuffle = network.shuffle
        run = network.result.channels // network.shuffle
        group = gcd(run, 4)
        self._groups = run // group
        self._block = 4 * _BLOCK // gcd(group, 2)
        self.variant = Variant(
            "edges",
            "write_image",
            {"plane": "*fp16", "image": _pointer_to(dtype), "status": "*fp32", "width": "i32"},
            {
                "SHUFFLE": network.shuffle,
                "RUN": run,
                "GROUP": group,
                "WIDTH": network.result.width,
                "BLOCK": self._block,
            },
            {"num_warps": 4},
        )

    def bind(self, shape: Shape, plane: int, image: int, status: int) -> tuple[int, list[Argument]]:
        """`shape` is the plane's."""
        rows = shape.batch * shape.height * self._shuffle
        arguments = [*map(ctypes.c_uint64, (plane, image, status)), ctypes.c_int32(shape.width)]
        return rows * ceil(shape.width * self._groups / self._block), list(arguments)
