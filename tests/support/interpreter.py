"""Runs the fake driver's launches in Triton's interpreter, from their raw argument buffers."""

import ctypes
import importlib
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import triton.language as tl
from triton.language import core  # noqa: F401 (the interpreter patches what this module sees)
from triton.runtime import JITFunction, interpreter

from rs_engine.backends.fused.kernels import instructions, shared_views
from rs_engine.backends.fused.launch.variant import TensorMap
from rs_engine.cuda.kernel import Binary
from support import hopper_model

_SCALARS = {"i32": np.int32, "fp32": np.float32}


class Interpreter:
    """Stands in for the compiler, and for the GPU that would run what it compiles."""

    def __init__(self, driver):
        self._driver, self.variants = driver, {}

    def compile_all(self, variants, capability):
        wanted = {variant.key: variant for variant in variants}
        self.variants |= {key.encode(): variant for key, variant in wanted.items()}
        return {
            key: Binary(v.function, key.encode(), 4, 0, [*_sizes([*v.parameters.values()]), 8, 8])
            for key, v in wanted.items()
        }

    def launch(self, cubin, programs, parameters):
        variant = self.variants[cubin]
        reader = _Arguments(parameters)
        arguments = {name: reader.read(kind) for name, kind in variant.parameters.items()}
        touched = [(address, 1) for address in reader.addresses]
        # Weights are only read; all else is taken as written, which is the stricter.
        constant = (
            self._driver.block_at(_address(arguments["vectors"]))
            if "vectors" in arguments
            else None
        )
        writes = [span for span in touched if self._driver.block_at(*span) is not constant]
        return lambda: self._run(variant, programs, arguments), touched, writes

    def _run(self, variant, programs, arguments):
        module = importlib.import_module(f"rs_engine.backends.fused.kernels.{variant.module}")
        function, builder = getattr(module, variant.function), interpreter.interpreter_builder
        with ExitStack() as stack, np.errstate(all="ignore"):
            stack.callback(interpreter._patch_lang(_address).restore)
            for owner, name, value in (
                (JITFunction, "__call__", lambda self, *args, **options: self.fn(*args, **options)),
                (instructions, "to_bytes", _to_bytes),
                (tl.tensor, "__index__", lambda self: self.handle.data.item()),
                (builder, "create_masked_load", self._checked(builder.create_masked_load, 1)),
                (builder, "create_masked_store", self._checked(builder.create_masked_store, 2)),
            ):
                stack.enter_context(patch.object(owner, name, value))
            if function.is_gluon():
                stack.enter_context(patch.multiple(module, **hopper_model.MODULES))
                stack.enter_context(patch.multiple(shared_views, **hopper_model.SHARED_VIEWS))
            builder.set_grid_dim(programs, 1, 1)
            for program in range(programs):
                builder.set_grid_idx(program, 0, 0)
                function.fn(**arguments, **variant.constants)

    def _checked(self, access, mask_position):
        def checked(*arguments):
            # The interpreter gives a scalar comparison its operands' type, which it then refuses.
            mask = arguments[mask_position]
            mask.data = mask.data.astype(bool)
            used = arguments[0].data[mask.data]
            if used.size:
                self._driver.block_at(int(used.min()), int(used.max() - used.min()) + 1, "device")
            return access(*arguments)

        return checked


def _sizes(kind):
    """Of a parameter in bytes, as Triton lays it out."""
    if isinstance(kind, list):
        return [size for part in kind for size in _sizes(part)]
    if isinstance(kind, TensorMap):
        return [128, *[4] * len(kind.box), *[8] * len(kind.box)]
    return [8 if kind.startswith("*") else 4]


def _to_bytes(levels, dtype):
    """The interpreter runs no assembly."""
    limits = np.iinfo(np.int8 if dtype == tl.int8 else np.uint8)
    data = np.rint(np.nan_to_num(levels.handle.data)).clip(limits.min, limits.max)
    handle = interpreter.TensorHandle(data.astype(limits.dtype), dtype)
    return tl.tensor(handle, tl.block_type(dtype, levels.shape))


def _address(pointer: tl.tensor):
    return pointer.handle.data.item()


class _Arguments:
    """Decodes a launch's parameters in the order that Triton lays them out."""

    def __init__(self, parameters):
        self._next, self.addresses = parameters, []

    def read(self, kind):
        if isinstance(kind, list):
            return tuple(map(self.read, kind))
        if isinstance(kind, TensorMap):
            encoded = self._take(np.int64, 16)
            for _ in range(2 * len(kind.box)):
                self._take(np.int32)
            self.addresses.append(int(encoded[0]))
            return hopper_model.Descriptor(encoded, *kind)
        value, triton_type = self._take(_SCALARS.get(kind, np.uint64)), tl.str_to_ty(kind, None)
        if kind.startswith("*"):
            assert value.item() % 16 == 0, "the compiler was promised aligned pointers"
            self.addresses.append(value.item())
        return tl.tensor(interpreter.TensorHandle(value, triton_type), triton_type)

    def _take(self, dtype, count=1):
        address = ctypes.c_void_p.from_address(self._next).value
        self._next += ctypes.sizeof(ctypes.c_void_p)
        return np.frombuffer(
            ctypes.string_at(address, count * np.dtype(dtype).itemsize), dtype
        ).copy()
