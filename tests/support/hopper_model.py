"""The Gluon operations of the Hopper kernel, modelled on Triton's interpreter, which lacks them.

It checks indexing, ring reuse and barrier phases. Layouts and swizzling are left to the GPU tests.
"""

from math import prod
from operator import index
from types import SimpleNamespace

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from support.fake_driver import memory


class Descriptor:
    def __init__(self, encoded, declared_box, itemsize):
        self.layout = SimpleNamespace(rank=len(declared_box))
        self.block_shape, self.dtype = declared_box, {1: tl.int8, 2: tl.float16}[itemsize]
        shape, strides, self.box = encoded[1 : 1 + 3 * len(declared_box)].reshape(3, -1)
        values = memory(int(encoded[0]), int(itemsize + (shape - 1) @ strides))
        values = values.view(np.int8 if itemsize == 1 else np.float16)
        self._tensor = np.lib.stride_tricks.as_strided(values, shape, strides)

    def read(self, origin):
        """One box, with zeros outside the tensor."""
        box = np.zeros(self.box, self._tensor.dtype)
        axes = [
            index(first) + np.arange(size) for first, size in zip(origin, self.box, strict=True)
        ]
        inside = [(at >= 0) & (at < n) for at, n in zip(axes, self._tensor.shape, strict=True)]
        box[np.ix_(*inside)] = self._tensor[
            np.ix_(*(a[i] for a, i in zip(axes, inside, strict=True)))
        ]
        return box.ravel()


class Shared:
    """A view from some point of an allocation to its end."""

    layout = None

    def __init__(self, values, dtype, shape):
        self.values, self.dtype, self.shape = values, dtype, [index(size) for size in shape]

    def index(self, position):
        assert 0 <= index(position) < self.shape[0]
        return Shared(
            self.values[index(position) * prod(self.shape[1:]) :], self.dtype, self.shape[1:]
        )

    def slice(self, start, length):
        assert 0 <= index(start) <= self.shape[0] - index(length)
        return Shared(self.index(start).values, self.dtype, [length, *self.shape[1:]])

    def reinterpret(self, dtype=None, shape=None, layout=None):
        return Shared(self.values, dtype or self.dtype, shape or self.shape)

    def permute(self, order):
        return self.matrix().transpose(order)

    def matrix(self):
        return self.values[: prod(self.shape)].reshape(self.shape).astype(np.float64)


def _allocate(dtype, shape, layout):
    size = prod(map(index, shape))
    return Shared(np.full(size, np.nan, object if dtype == tl.int64 else np.float16), dtype, shape)


def _init(barrier, count):
    barrier.values[0] = SimpleNamespace(phases=0, expected=None, copies=[])


def _expect(barrier, size, wanted=True):
    if wanted:
        assert barrier.values[0].expected is None, "a stage was refilled before it was read"
        barrier.values[0].expected = index(size)


def _copy(descriptor, origin, barrier, target, wanted=True):
    """The target holds NaN until someone waits for the copy."""
    if wanted:
        box = descriptor.read(origin)
        target.values[: len(box)] = np.nan
        barrier.values[0].copies.append((target.values[: len(box)], box))


def _wait(barrier, parity):
    state = barrier.values[0]
    if index(parity) == state.phases % 2:
        assert state.expected == sum(box.nbytes for _, box in state.copies), "this would hang"
        for target, box in state.copies:
            target[:] = box
        state.phases, state.expected, state.copies = state.phases + 1, None, []


def _multiply(left, right, total, use_acc=True, is_async=False):
    product = left.matrix() @ right + (total.handle.data if use_acc else 0)
    assert total.dtype != tl.int32 or np.isfinite(product).all()
    return tl.tensor(TensorHandle(product.astype(total.handle.data.dtype), total.dtype), total.type)


class _Language:
    allocate_shared_memory = staticmethod(_allocate)

    def __getattr__(self, name):
        if name.endswith("Layout"):
            return lambda *_: SimpleNamespace(rank=2)
        return getattr(tl, name)

    def to_tensor(self, value):
        return tl.full((), index(value), tl.int32)

    def zeros(self, shape, dtype, layout):
        return tl.full(shape, 0, dtype)

    def arange(self, start, end, layout):
        return tl.arange(start, end)

    def convert_layout(self, value, layout, assert_trivial):
        return value

    def warp_specialize(self, workers, warps, registers):
        for function, arguments in workers:
            function(*arguments)


SHARED_VIEWS = {"gl": _Language(), "reinterpret": Shared.reinterpret}
MODULES = {
    "gl": _Language(),
    "gdc": SimpleNamespace(gdc_wait=lambda: None, gdc_launch_dependents=lambda: None),
    "tma_load": _copy,
    "barrier": lambda: None,
    "reinterpret": Shared.reinterpret,
    "mbarrier": SimpleNamespace(
        init=_init, expect=_expect, wait=_wait, MBarrierLayout=lambda: None
    ),
    "hopper": SimpleNamespace(
        warpgroup_mma=_multiply,
        warpgroup_mma_wait=lambda pending, deps: deps,
        fence_async_shared=lambda: None,
    ),
}
