"""The packed weights and the arguments that the two convolution kernels have in common."""

import ctypes
from math import gcd

import numpy as np

from rs_engine.backends.fused.graph.network import Addend, Conv, Plane
from rs_engine.backends.fused.launch.contract import Addresses, Launch
from rs_engine.backends.fused.launch.variant import (
    Constants,
    Parameter,
    pointer_to,
    pointer_to_pixels,
)
from rs_engine.cuda.kernel import Argument
from rs_engine.pixels import DType, Pixels, Shape


class ConvLaunch(Launch):
    """A convolution's launch. Sources are read in equal chunks, and edges of zeros are skipped."""

    def __init__(self, conv: Conv, dtype: DType) -> None:
        self.conv, self._dtype = conv, dtype
        self.out, self.itemsize = len(conv.bias), conv.sources[0].itemsize
        self.chunk = min(plane.width for plane in conv.sources)
        self.chunks = [(p, first) for p in conv.sources for first in range(0, p.width, self.chunk)]
        self.rows, self.taps = (_span(conv.weight, axis) for axis in (2, 3))

    def constants(self) -> bytes:
        """The epilogue's three vectors, then weights as (chunk, column, row, output, input)."""
        conv, ones = self.conv, np.ones_like(self.conv.bias)
        if conv.quanta is None:
            with np.errstate(over="ignore"):  # infinite weights are caught in the output
                weight: Pixels = conv.weight.astype(np.float16)
            unit = ones
        else:
            weight = np.rint(conv.weight / conv.quanta[:, None, None, None]).astype(np.int8)
            unit = conv.quanta * np.float32(conv.sources[0].quantum)
        weight = weight[self._output_order()].take(self.rows, 2).take(self.taps, 3)
        packed = weight.reshape(self.out, -1, self.chunk, *weight.shape[2:]).transpose(
            1, 4, 3, 0, 2
        )
        slope = ones if conv.slope is None else conv.slope
        return b"".join(array.tobytes() for array in (conv.bias, slope, unit, packed))

    def _shape(self, image: Shape) -> Shape:
        """Of the pixels that one launch makes."""
        return image.scaled(self.conv.sources[0].scale / self.conv.stride)

    def _is_exact(self, addend: Addend) -> bool:
        """Whether it is read from the caller's floats, whose low bits the FP16 plane has lost."""
        return addend.repeats and addend.plane.is_input and self._dtype.itemsize > 1

    def _output_order(self) -> Pixels:
        return np.arange(self.out)

    def _weights_at(self, constants: int) -> int:
        return constants + 3 * self.conv.bias.nbytes

    def _common_parameters(self) -> dict[str, Parameter]:
        addends, outputs = len(self.conv.addends), self.conv.outputs
        pointers: list[Parameter] = [pointer_to(plane) for plane in outputs]
        return {
            "vectors": "*fp32",
            "addends": ["*fp32" if self._is_exact(a) else "*fp16" for a in self.conv.addends],
            "gains": ["fp32"] * addends,
            "outputs": [pointer_to_pixels(self._dtype), "*fp32"] if self.conv.draws else pointers,
            "levels_per_unit": ["fp32"] * len(outputs),
            **dict.fromkeys(["batch", "height", "width"], "i32"),
        }

    def _common_constants(self) -> Constants:
        conv, run = self.conv, self.conv.outputs[0].channels // (self.conv.draws or 1)
        return {
            "FIRST_TAP": self.taps.start,
            "TAPS": len(self.taps),
            "STEP": self.conv.step,
            "ACTIVATION_AT": -1 if self.conv.slope is None else len(self.conv.before),
            "PARTS": self.out // self.conv.outputs[0].width,
            # Triton takes no empty tuple as a constant.
            "PERIODS": (*(a.plane.channels * a.repeats for a in conv.addends), 0),
            "PICTURE": (conv.draws, run, gcd(run, 4)) if conv.draws else (0,),
        }

    def _common_arguments(self, shape: Shape, at: Addresses) -> list[Argument]:
        conv = self.conv
        first_pixel = conv.phase[0] * conv.step * shape.width + conv.phase[1]

        def at_phase(plane: Plane) -> Argument:
            return ctypes.c_uint64(at.planes[plane] + first_pixel * plane.width * plane.itemsize)

        image = ctypes.c_uint64(at.buffers.image)
        picture = map(ctypes.c_uint64, (at.buffers.result, at.buffers.status))
        return [
            ctypes.c_uint64(at.constants),
            *(image if self._is_exact(a) else at_phase(a.plane) for a in conv.addends),
            *(ctypes.c_float(addend.gain) for addend in conv.addends),
            *(picture if conv.draws else map(at_phase, conv.outputs)),
            *(ctypes.c_float(1 / (plane.quantum or 1)) for plane in conv.outputs),
            *map(ctypes.c_int32, shape),
        ]


def _span(weight: Pixels, axis: int) -> range:
    """From the first row or column that is not all zeros to the last."""
    places = np.flatnonzero(weight.any(axis=(0, 1, 5 - axis))).tolist() or [weight.shape[axis] // 2]
    return range(places[0], places[-1] + 1)
