"""What follows a convolution's sum, shared by the portable kernel and Hopper's."""

import triton
import triton.language as tl


@triton.jit
def output_pixel(row: tl.tensor, x: tl.tensor, width: tl.tensor, STEP: tl.constexpr) -> tl.tensor:
    """Where a pixel lands. With STEP above 1 a launch fills one phase of a larger image."""
    return row.to(tl.int64) * width * (STEP * STEP) + x * STEP


@triton.jit
def _aligned(pointers: tl.tensor) -> tl.tensor:
    """Restates what the compiler forgets inside a worker, and needs for 16-byte accesses."""
    return tl.multiple_of(pointers, [1, 16])


@triton.jit
def load_addends(
    addends: tl.tuple, pixel: tl.tensor, channel: tl.tensor, valid: tl.tensor
) -> tl.tuple:
    offset = pixel[:, None] * channel.shape[0] + channel[None, :]
    return [tl.load(_aligned(addend + offset), valid[:, None]) for addend in addends]


@triton.jit
def load_vectors(vectors: tl.tensor, channel: tl.tensor) -> tl.tuple:
    """Bias, slope, and the real value of one unit of an integer sum."""
    at = vectors + channel
    return tl.load(at), tl.load(at + channel.shape[0]), tl.load(at + 2 * channel.shape[0])


@triton.jit
def finish(
    total: tl.tensor,
    vectors: tl.tuple,
    addends: tl.tuple,
    gains: tl.tuple,
    ACTIVATION_AT: tl.constexpr,
) -> tl.tensor:
    """Adds the scaled addends, with the activation before the one numbered ACTIVATION_AT."""
    bias, slope, unit = vectors
    if total.dtype == tl.int32:
        total = total.to(tl.float32) * unit[None, :]
    total += bias[None, :]
    for i in tl.static_range(len(addends) + 1):
        if i == ACTIVATION_AT:
            # Not a maximum: that would hide NaN, and is wrong for slopes above 1.
            total = tl.where(total < 0, total * slope[None, :], total)
        if i < len(addends):
            total += gains[i] * addends[i].to(tl.float32)
    return total


@triton.jit
def _store_plane(
    at: tl.tensor, values: tl.tensor, levels_per_unit: tl.tensor, valid: tl.tensor
) -> None:
    if at.dtype.element_ty == tl.int8:
        levels = tl.minimum(tl.maximum(values * levels_per_unit, -128.0), 127.0)
        # Adding 1.5 * 2^23 leaves the rounded value in the low byte, faster than a conversion.
        tl.store(_aligned(at), (levels + 12582912.0).to(tl.int32, bitcast=True).to(tl.int8), valid)
    else:
        tl.store(_aligned(at), values.to(tl.float16), valid)


@triton.jit
def store(
    outputs: tl.tuple,
    levels_per_unit: tl.tuple,
    values: tl.tensor,
    pixel: tl.tensor,
    channel: tl.tensor,
    valid: tl.tensor,
    PARTS: tl.constexpr,
) -> None:
    """The channels are cut into PARTS, which are dealt out to the outputs in turn."""
    WIDTH: tl.constexpr = channel.shape[0] // PARTS
    for i in tl.static_range(len(outputs)):
        at = outputs[i] + pixel[:, None] * WIDTH + (channel - i % PARTS * WIDTH)[None, :]
        mine = valid[:, None] & (channel // WIDTH == i % PARTS)[None, :]
        _store_plane(at, values, levels_per_unit[i], mine)
