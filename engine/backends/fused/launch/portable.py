"""Launches of the portable convolution, and the settings that it is tuned among."""

import ctypes
from math import ceil
from typing import NamedTuple

from rs_engine.backends.fused.graph.network import Conv
from rs_engine.backends.fused.launch.contract import Addresses
from rs_engine.backends.fused.launch.conv import ConvLaunch
from rs_engine.backends.fused.launch.variant import Constants, Parameter, Variant, pointer_to
from rs_engine.cuda.kernel import Argument
from rs_engine.pixels import DType, Shape


class Setting(NamedTuple):
    pixels: int  # for each program
    warps: int
    stages: int


SETTINGS = (Setting(128, 4, 3), Setting(64, 4, 3), Setting(256, 8, 2), Setting(128, 4, 2))


class PortableLaunch(ConvLaunch):
    def __init__(self, conv: Conv, dtype: DType, setting: Setting) -> None:
        super().__init__(conv, dtype)
        self._setting = setting

    def _variant(self) -> Variant:
        pointer = pointer_to(self.conv.sources[0])
        inputs: dict[str, Parameter] = {"sources": [pointer] * len(self.chunks), "packed": pointer}
        sizes: Constants = {
            "FIRST_ROW": self.rows.start,
            "ROWS": len(self.rows),
            "RADIUS": self.conv.weight.shape[-1] // 2,
            "STRIDE": self.conv.stride,
            "REPEATS_EDGES": int(self.conv.repeats_edges),
            "OUT": self.out,
            "CHUNK": self.chunk,
            "PITCHES": tuple(plane.width for plane, _ in self.chunks),
            "BLOCK": self._setting.pixels,
        }
        return Variant(
            "conv_portable",
            "conv",
            inputs | self._common_parameters(),
            self._common_constants() | sizes,
            {"num_warps": self._setting.warps, "num_stages": self._setting.stages},
        )

    def bind(self, image: Shape, at: Addresses) -> tuple[int, list[Argument]]:
        shape = self._shape(image)
        return ceil(shape.pixels / self._setting.pixels), [
            *(
                ctypes.c_uint64(at.planes[plane] + first * plane.itemsize)
                for plane, first in self.chunks
            ),
            ctypes.c_uint64(self._weights_at(at.constants)),
            *self._common_arguments(shape, at),
        ]
