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
def finish(
    total: tl.tensor,
    slope: tl.tensor,
    addends: tl.tuple,
    gains: tl.tuple,
    ACTIVATION_AT: tl.constexpr,
) -> tl.tensor:
    """Adds the scaled addends, with the activation before the one numbered ACTIVATION_AT."""
    for i in tl.static_range(len(addends) + 1):
        if i == ACTIVATION_AT:
            # Not a maximum: that would hide NaN, and is wrong for slopes above 1.
            total = tl.where(total < 0, total * slope[None, :], total)
        if i < len(addends):
            total += gains[i] * addends[i].to(tl.float32)
    return total.to(tl.float16)


@triton.jit
def store(
    outputs: tl.tuple, values: tl.tensor, pixel: tl.tensor, channel: tl.tensor, valid: tl.tensor
) -> None:
    """Deals the channels out evenly over one plane or two."""
    WIDTH: tl.constexpr = channel.shape[0] // len(outputs)
    for i in tl.static_range(len(outputs)):
        at = outputs[i] + pixel[:, None] * WIDTH + (channel - i * WIDTH)[None, :]
        tl.store(_aligned(at), values, valid[:, None] & (channel // WIDTH == i)[None, :])
