"""Compiled kernels and their arguments."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from rs_engine.cuda import driver
from rs_engine.cuda.stream import Stream
from rs_engine.errors import BackendError

Argument: TypeAlias = "ctypes._SimpleCData[int] | ctypes.c_float | ctypes.Array[ctypes.c_byte]"

_TENSOR_MAP_BYTES = 128
_WARP = 32
_NULL = ctypes.c_uint64(0)


@dataclass(frozen=True)
class Binary:
    """A compiled kernel, and what launching it takes."""

    name: str
    cubin: bytes
    warps: int
    shared_bytes: int
    parameter_sizes: Sequence[int]  # in bytes, from its own PTX


class Kernel:
    """A binary, loaded on the device."""

    def __init__(self, binary: Binary) -> None:
        self._binary = binary
        self._module = driver.call("cuModuleLoadData", binary.cubin)
        self._function = driver.call("cuModuleGetFunction", self._module, binary.name.encode())
        attributes = driver.bindings().CUfunction_attribute
        limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        try:
            driver.call("cuFuncSetAttribute", self._function, limit, binary.shared_bytes)
        except BackendError:
            self.close()
            raise

    def launch(
        self, stream: Stream, programs: int, arguments: Sequence[Argument], pdl: bool = False
    ) -> None:
        """Queues the kernel on a stream.

        With programmatic dependent launch (`pdl`) it starts as the kernel before it ends.
        """
        arguments = self._completed(arguments)
        cu = driver.bindings()
        config = cu.CUlaunchConfig()
        config.gridDimX, config.blockDimX = programs, _WARP * self._binary.warps
        config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
        config.sharedMemBytes, config.hStream = self._binary.shared_bytes, stream.handle
        if pdl:
            overlap = cu.CUlaunchAttribute()
            overlap.id = (
                cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            )
            overlap.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [overlap], 1
        addresses = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        driver.call("cuLaunchKernelEx", config, self._function, ctypes.addressof(addresses), 0)

    def close(self) -> None:
        driver.call("cuModuleUnload", self._module)

    def _completed(self, arguments: Sequence[Argument]) -> list[Argument]:
        """The arguments, checked against the kernel's, and null for Triton's scratch pointers."""
        given, taken = [*map(ctypes.sizeof, arguments)], [*self._binary.parameter_sizes]
        unused = [_NULL] * (len(taken) - len(given))
        if [*given, *map(ctypes.sizeof, unused)] != taken:
            raise BackendError(
                f"the kernel {self._binary.name} takes arguments of {taken} bytes, not {given}: "
                "this release of Triton lays them out anew"
            )
        return [*arguments, *unused]


def tensor_map(
    address: int, itemsize: int, shape: Sequence[int], strides: Sequence[int], box: Sequence[int]
) -> Argument:
    """A tensor map for the Tensor Memory Accelerator (TMA), which reads zeros outside it.

    Axes run from the outermost in, strides count elements, and a box's rows land in shared
    memory swizzled across their whole width.
    """
    cu = driver.bindings()
    description = driver.call(
        "cuTensorMapEncodeTiled",
        getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * itemsize}"),
        len(shape),
        address,
        [cu.cuuint64_t(size) for size in shape[::-1]],
        [cu.cuuint64_t(itemsize * stride) for stride in strides[-2::-1]],
        [cu.cuuint32_t(size) for size in box[::-1]],
        [cu.cuuint32_t(1)] * len(shape),
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{itemsize * box[-1]}B"),
        cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    encoded = ctypes.string_at(description.getPtr(), _TENSOR_MAP_BYTES)
    return (ctypes.c_byte * _TENSOR_MAP_BYTES).from_buffer_copy(encoded)
