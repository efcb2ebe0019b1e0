"""Launches of Hopper's convolution, with the settings that were found best on it."""

import ctypes
from collections.abc import Sequence

import numpy as np

from rs_engine.backends.fused.graph.network import Conv
from rs_engine.backends.fused.launch.contract import Addresses
from rs_engine.backends.fused.launch.conv import ConvLaunch
from rs_engine.backends.fused.launch.variant import Constants, Parameter, TensorMap, Variant
from rs_engine.cuda.context import Device
from rs_engine.cuda.kernel import Argument, tensor_map
from rs_engine.pixels import DType, Pixels, Shape

_FIRST_DRIVER_WITH_PDL = 12030  # in CUDA graphs


class HopperLaunch(ConvLaunch):
    """One launch of kernels/conv_hopper.py. `direction` is 1 to walk down the rows, -1 for up."""

    STRIP = 64

    def __init__(
        self, conv: Conv, dtype: DType, device: Device, direction: int, fp16_sums: bool
    ) -> None:
        super().__init__(conv, dtype)
        self._direction, self.rows = direction, range(3)
        self.uses_pdl = device.driver >= _FIRST_DRIVER_WITH_PDL
        inputs = self.chunk * len(self.chunks)
        # Narrow layers wait on memory, so two programs share each multiprocessor.
        self._together = 2 if self.out <= 32 and self.out * inputs <= 32 * 32 else 1
        self._programs = self._together * device.multiprocessors
        self._stages = 4 if inputs * self.itemsize <= 192 else 2
        # FP16 sums are faster, but too coarse for deep pixels and for what carries the picture.
        is_fine = dtype.itemsize > 1 or self.itemsize == 1 or conv.carries_picture
        self._half_sums = fp16_sums and not is_fine

    def _variant(self) -> Variant:
        row = TensorMap((1, 1, self.STRIP, self.chunk), self.itemsize)
        inputs: dict[str, Parameter] = {
            "sources": [row] * len(self.chunks),
            "packed": TensorMap((self.out, self.chunk), self.itemsize),
        }
        registers = 256 // self._together
        settings: Constants = {
            "STAGES": self._stages,
            "REGISTERS": registers,
            "HALF_SUMS": int(self._half_sums),
        }
        return Variant(
            "conv_hopper",
            "conv",
            inputs | self._common_parameters() | {"direction": "i32"},
            self._common_constants() | settings,
            {"num_warps": 4, "maxnreg": registers},
        )

    def bind(self, image: Shape, at: Addresses) -> tuple[int, list[Argument]]:
        shape = self._shape(image)
        arguments: list[Argument] = []
        for plane, first in self.chunks:
            row = shape.width * plane.width
            arguments += self._descriptor(
                at.planes[plane] + first * plane.itemsize,
                (*shape, self.chunk),
                (shape.height * row, row, plane.width, 1),
                # Wider than the declared type, which Triton holds to powers of two.
                (1, 1, self.STRIP + 2, self.chunk),
            )
        weights = (len(self.chunks) * len(self.taps) * 3 * self.out, self.chunk)
        arguments += self._descriptor(
            self._weights_at(at.constants), weights, (self.chunk, 1), (self.out, self.chunk)
        )
        arguments += self._common_arguments(shape, at)
        return self._programs, [*arguments, ctypes.c_int32(self._direction)]

    def _descriptor(
        self, address: int, shape: Sequence[int], strides: Sequence[int], box: Sequence[int]
    ) -> list[Argument]:
        """Triton passes a descriptor as its tensor map, then its shape, then its strides."""
        encoded = tensor_map(address, self.itemsize, shape, strides, box)
        return [encoded, *map(ctypes.c_int32, shape), *map(ctypes.c_int64, strides)]

    def _output_order(self) -> Pixels:
        """Tensor cores deal columns to threads in pairs; this gives each adjacent channels."""
        pairs = min(4, self.out // 8)
        return np.arange(self.out).reshape(-1, 4, pairs, 2).transpose(0, 2, 1, 3).ravel()
