"""A convolution's kernel variant, packed weights and arguments, for either of the two kernels."""

import ctypes
from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np

from rs_engine.backends.fused.launch import Launch
from rs_engine.backends.fused.network import Conv, Plane
from rs_engine.backends.fused.variant import ELEMENT_TYPES, Constants, Parameter, TensorMap, Variant
from rs_engine.cuda.context import Device
from rs_engine.cuda.kernel import Argument, tensor_map
from rs_engine.pixels import Pixels, Shape


class ConvLaunch(Launch):
    """Sources are read in equal chunks of channels, and edges of zero weights are skipped."""

    def __init__(self, conv: Conv) -> None:
        self.conv = conv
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

    def _output_order(self) -> Pixels:
        return np.arange(self.out)

    def _weights_at(self, constants: int) -> int:
        return constants + 3 * self.conv.bias.nbytes

    def _common_parameters(self) -> dict[str, Parameter]:
        addends = len(self.conv.addends)
        return {
            "vectors": "*fp32",
            "addends": ["*fp16"] * addends,
            "gains": ["fp32"] * addends,
            "outputs": [_pointer_to(plane) for plane in self.conv.outputs],
            "levels_per_unit": ["fp32"] * len(self.conv.outputs),
            **dict.fromkeys(["batch", "height", "width"], "i32"),
        }

    def _common_constants(self) -> Constants:
        return {
            "FIRST_TAP": self.taps.start,
            "TAPS": len(self.taps),
            "STEP": self.conv.step,
            "ACTIVATION_AT": -1 if self.conv.slope is None else len(self.conv.before),
            "PARTS": self.out // self.conv.outputs[0].width,
        }

    def _common_arguments(
        self, shape: Shape, planes: Mapping[Plane, int], constants: int
    ) -> list[Argument]:
        conv = self.conv
        first_pixel = conv.phase[0] * conv.step * shape.width + conv.phase[1]

        def at_phase(plane: Plane) -> Argument:
            return ctypes.c_uint64(planes[plane] + first_pixel * plane.width * plane.itemsize)

        return [
            ctypes.c_uint64(constants),
            *(at_phase(addend.plane) for addend in conv.addends),
            *(ctypes.c_float(addend.gain) for addend in conv.addends),
            *map(at_phase, conv.outputs),
            *(ctypes.c_float(1 / (plane.quantum or 1)) for plane in conv.outputs),
            *map(ctypes.c_int32, shape),
        ]


class PortableLaunch(ConvLaunch):
    BLOCK = 128

    def _variant(self) -> Variant:
        pointer = _pointer_to(self.conv.sources[0])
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
            "BLOCK": self.BLOCK,
        }
        return Variant(
            "conv_portable",
            "conv",
            inputs | self._common_parameters(),
            self._common_constants() | sizes,
            {"num_warps": 4, "num_stages": 3},
        )

    def bind(
        self, image: Shape, planes: Mapping[Plane, int], constants: int
    ) -> tuple[int, list[Argument]]:
        shape = self._shape(image)
        return ceil(shape.pixels / self.BLOCK), [
            *(
                ctypes.c_uint64(planes[plane] + first * plane.itemsize)
                for plane, first in self.chunks
            ),
            ctypes.c_uint64(self._weights_at(constants)),
            *self._common_arguments(shape, planes, constants),
        ]


class HopperLaunch(ConvLaunch):
    STRIP = 64

    def __init__(self, conv: Conv, device: Device, direction: int) -> None:
        super().__init__(conv)
        self._direction, self.rows = direction, range(3)
        inputs = self.chunk * len(self.chunks)
        # Narrow layers wait on memory, so two programs share each multiprocessor.
        self._together = 2 if self.out <= 32 and self.out * inputs <= 32 * 32 else 1
        self._programs = self._together * device.multiprocessors
        self._stages = 4 if inputs * self.itemsize <= 192 else 2

    def _variant(self) -> Variant:
        inputs: dict[str, Parameter] = {
            "sources": [TensorMap((1, 1, self.STRIP, self.chunk), self.itemsize)]
            * len(self.chunks),
            "packed": TensorMap((self.out, self.chunk), self.itemsize),
        }
        registers = 256 // self._together
        return Variant(
            "conv_hopper",
            "conv",
            inputs | self._common_parameters() | {"direction": "i32"},
            self._common_constants() | {"STAGES": self._stages, "REGISTERS": registers},
            {"num_warps": 4, "maxnreg": registers},
        )

    def bind(
        self, image: Shape, planes: Mapping[Plane, int], constants: int
    ) -> tuple[int, list[Argument]]:
        shape = self._shape(image)
        arguments: list[Argument] = []
        for plane, first in self.chunks:
            row = shape.width * plane.width
            arguments += self._descriptor(
                planes[plane] + first * plane.itemsize,
                (*shape, self.chunk),
                (shape.height * row, row, plane.width, 1),
                # Wider than the declared type, which Triton holds to powers of two.
                (1, 1, self.STRIP + 2, self.chunk),
            )
        rows = len(self.chunks) * len(self.taps) * 3 * self.out
        arguments += self._descriptor(
            self._weights_at(constants), (rows, self.chunk), (self.chunk, 1), (self.out, self.chunk)
        )
        arguments += self._common_arguments(shape, planes, constants)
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


def _span(weight: Pixels, axis: int) -> range:
    """From the first row or column that is not all zeros to the last."""
    places = np.flatnonzero(weight.any(axis=(0, 1, 5 - axis))).tolist() or [weight.shape[axis] // 2]
    return range(places[0], places[-1] + 1)


def _pointer_to(plane: Plane) -> str:
    return f"*{ELEMENT_TYPES[plane.itemsize]}"
