"""Other libraries' GPU arrays, by __cuda_array_interface__ or DLPack."""

import ctypes
import sys
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from rs_engine.errors import InputError, reported_as
from rs_engine.pixels import DType

LEGACY_STREAM = 1  # both protocols' name for a context's default stream

_DLPACK_GPUS = (2, 13)  # CUDA's memory, and its managed memory
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f"}
# A prototype of our own: setting argtypes on ctypes.pythonapi's would change it for everyone.
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DlTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


@dataclass(frozen=True)
class DeviceArray:
    """A view of the caller's memory, which `owner` keeps alive."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: DType
    owner: object
    writeable: bool = True

    def __getitem__(self, part: tuple[slice, slice]) -> "DeviceArray":
        rows, columns = part
        offset = rows.start * self.strides[0] + columns.start * self.strides[1]
        shape = (rows.stop - rows.start, columns.stop - columns.start, *self.shape[2:])
        return replace(self, address=self.address + offset, shape=shape)


def is_on_gpu(array: Any) -> bool:
    if array is None or isinstance(array, np.ndarray):
        return False
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in _DLPACK_GPUS
    return hasattr(array, "__cuda_array_interface__")


def view_of(array: Any, stream: int | None, ours: int) -> tuple[DeviceArray, int | None]:
    """A view of the array, and its stream. If that is unknown, `ours` is made to wait for it."""
    with reported_as(InputError, "the GPU array cannot be read"):
        facts = getattr(array, "__cuda_array_interface__", None)
        stream = stream or (facts and facts.get("stream")) or _current_torch_stream(array)
        if facts is None or (not stream and hasattr(array, "__dlpack__")):
            return _from_dlpack(array.__dlpack__(stream=ours)), stream or None
        dtype, shape = np.dtype(facts["typestr"]), tuple(map(int, facts["shape"]))
        address, read_only = facts["data"]
        strides = tuple(facts.get("strides") or _packed(shape, dtype))
        view = DeviceArray(int(address), shape, strides, dtype, array, not read_only)
        return view, stream or LEGACY_STREAM


def handle_of(stream: Any) -> int | None:
    """A stream's handle, from a number or a stream of torch, CuPy, PyCUDA or cuda-bindings."""
    if stream is None:
        return None
    with reported_as(InputError, f"{type(stream).__name__} is not a CUDA stream"):
        names = [name for name in ("cuda_stream", "ptr", "handle") if hasattr(stream, name)]
        return int(getattr(stream, names[0]) if names else stream) or LEGACY_STREAM


def new_like(array: Any, shape: tuple[int, ...]) -> Any:
    """A new array from the same library, so that it lies in the caller's context and allocator."""
    with reported_as(
        InputError, f"no {type(array).__name__} can be made for the result: give out="
    ):
        if hasattr(array, "new_empty"):  # torch
            return array.new_empty(shape)
        if hasattr(array, "__array_namespace__"):
            return array.__array_namespace__().empty(shape, dtype=array.dtype)
        return type(array)(shape, array.dtype)  # CuPy and PyCUDA


def _current_torch_stream(array: Any) -> int | None:
    """A tensor names no stream: it is used on whichever is current in the caller's thread."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(array, torch.Tensor):
        return None
    return handle_of(torch.cuda.current_stream(array.device))


def _from_dlpack(capsule: object) -> DeviceArray:
    """The capsule is left unconsumed, so dropping it releases the tensor."""
    tensor = _DlTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    if tensor.code not in _DLPACK_KINDS:
        raise InputError("a GPU array is uint8 or float32")
    dtype = np.dtype(f"{_DLPACK_KINDS[tensor.code]}{tensor.bits // 8}")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = _packed(shape, dtype)
    if tensor.strides:
        strides = tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim])
    return DeviceArray((tensor.data or 0) + tensor.byte_offset, shape, strides, dtype, capsule)


def _packed(shape: tuple[int, ...], dtype: DType) -> tuple[int, ...]:
    return tuple(dtype.itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))
