"""Overlapping views of shared memory, and the other Gluon calls that changed after Triton 3.6.

Triton 3.6 lets a view start at any row of a buffer and run on past that row. Later releases prove
each view to be in bounds, so there the same addresses are reached through static slices.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

CHECKS_BOUNDS = gl.constexpr(hasattr(gl.shared_memory_descriptor, "reinterpret"))


def _either(owner: object, name: str, in_3_6: str) -> Any:
    return getattr(owner, name if CHECKS_BOUNDS.value else in_3_6)


barrier = _either(gl, "barrier", "thread_barrier")
reinterpret = _either(gl.shared_memory_descriptor, "reinterpret", "_reinterpret")
tma_load = _either(tma, "async_load", "async_copy_global_to_shared")


@gluon.jit
def stage_of(ring: gl.shared_memory_descriptor, stage: gl.tensor, PIXELS: gl.constexpr) -> gl.tuple:
    """One stage of a ring of pixels, for `pixels_of`: a buffer and an offset into it."""
    if CHECKS_BOUNDS:
        view, start = reinterpret(ring.slice(0, PIXELS)), 0
        for other in gl.static_range(1, ring.shape[0] // PIXELS):
            if stage == other:
                view = reinterpret(ring.slice(other * PIXELS, PIXELS))
    else:
        view, start = ring, stage * PIXELS
    return view, start


@gluon.jit
def pixels_of(
    stage: gl.tuple, FIRST: gl.constexpr, PIXELS: gl.constexpr, LAYOUT: gl.constexpr
) -> gl.shared_memory_descriptor:
    """A strip that starts at any pixel: the hardware swizzles by address, so a tap is an offset."""
    buffer, start = stage
    view = buffer.slice(FIRST, PIXELS) if CHECKS_BOUNDS else buffer.index(start + FIRST)
    if LAYOUT.rank == 4:  # as a tensor map's box
        strip = reinterpret(view, buffer.dtype, [1, 1, PIXELS, buffer.shape[1]], LAYOUT)
    else:
        strip = reinterpret(view, buffer.dtype, [PIXELS, buffer.shape[1]], LAYOUT)
    return strip


@gluon.jit
def two_blocks(
    blocks: gl.shared_memory_descriptor, zero: gl.tensor, FIRST: gl.constexpr
) -> gl.shared_memory_descriptor:
    """Block `FIRST` and the next as one matrix. `zero` is only known to be 0 at run time."""
    ROWS: gl.constexpr = 2 * blocks.shape[1]
    COLUMNS: gl.constexpr = blocks.shape[2]
    if CHECKS_BOUNDS:
        PAIRS: gl.constexpr = (blocks.shape[0] - FIRST % 2) // 2
        paired = blocks.slice(FIRST % 2, 2 * PAIRS)
        paired = reinterpret(paired, blocks.dtype, [PAIRS, ROWS, COLUMNS], blocks.layout)
        view = paired.index(zero + FIRST // 2)
    else:
        view = reinterpret(blocks.index(zero + FIRST), blocks.dtype, [ROWS, COLUMNS], blocks.layout)
    return view
