"""What follows a convolution's sum, shared by the portable kernel and Hopper's."""

import triton
import triton.language as tl

from rs_engine.backends.fused.kernels import instructions

_REPEATED_PITCH = tl.constexpr(16)  # the narrowest plane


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
    addends: tl.tuple, pixel: tl.tensor, channel: tl.tensor, valid: tl.tensor, PERIODS: tl.constexpr
) -> tl.tuple:
    """Loads each addend. One with a period has that few channels, which repeat."""
    loaded: tl.tuple = ()
    for i in tl.static_range(len(addends)):
        parts: tl.tuple = ()
        for band in tl.static_range(tl.constexpr(PERIODS[i])):
            if addends[i].dtype.element_ty == tl.float32:  # the caller's own pixels
                at = addends[i] + pixel * tl.constexpr(PERIODS[i])
            else:
                at = addends[i] + pixel * _REPEATED_PITCH
            parts += (tl.load(at + band, valid)[:, None],)
        if PERIODS[i] == 0:
            offset = pixel[:, None] * channel.shape[0] + channel[None, :]
            parts = (tl.load(_aligned(addends[i] + offset), valid[:, None]),)
        loaded += (parts,)
    return loaded


@triton.jit
def _spread(parts: tl.tuple, channel: tl.tensor) -> tl.tensor:
    values = parts[0].to(tl.float32)
    for band in tl.static_range(1, len(parts)):
        values = tl.where(
            (channel % len(parts) == band)[None, :], parts[band].to(tl.float32), values
        )
    return values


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
    channel: tl.tensor,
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
            total += gains[i] * _spread(addends[i], channel)
    return total


@triton.jit
def narrowed(values: tl.tensor, levels_per_unit: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    if tl.int8 == DTYPE:
        result = instructions.to_bytes(values * levels_per_unit, DTYPE)
    else:
        result = values.to(DTYPE)
    return result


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
        tl.store(_aligned(at), narrowed(values, levels_per_unit[i], at.dtype.element_ty), mine)


@triton.jit
def draw(
    outputs: tl.tuple,
    values: tl.tensor,
    place: tl.tuple,
    channel: tl.tensor,
    valid: tl.tensor,
    PICTURE: tl.constexpr,
) -> None:
    """Writes the caller's pixels: each of ours is SHUFFLE rows of RUN values, GROUP at a time."""
    SHUFFLE: tl.constexpr = PICTURE[0]
    RUN: tl.constexpr = PICTURE[1]
    GROUP: tl.constexpr = PICTURE[2]
    picture, status = outputs
    row, x, width = place
    size = tl.sum(tl.abs(values), 1)
    tl.store(status + 0 * x, size, valid & (size * 0 != 0))

    DTYPE: tl.constexpr = picture.dtype.element_ty
    first = (row.to(tl.int64) * (SHUFFLE * width) + x) * RUN
    at = picture + first[:, None] + (channel // RUN * (width * RUN) + channel % RUN)[None, :]
    at = tl.max_contiguous(tl.multiple_of(at, [1, GROUP * DTYPE.itemsize]), [1, GROUP])
    if tl.uint8 == DTYPE:
        values = instructions.to_bytes(values * 255, DTYPE)
    else:
        values = tl.minimum(tl.maximum(values, 0.0), 1.0)
    tl.store(at, values, valid[:, None] & (channel < SHUFFLE * RUN)[None, :])
