"""The convolution in plain Triton, for GPUs other than Hopper."""

import triton
import triton.language as tl

from rs_engine.backends.fused.kernels import epilogue


@triton.jit
def conv(
    sources: tl.tuple,
    packed: tl.tensor,
    vectors: tl.tensor,
    addends: tl.tuple,
    gains: tl.tuple,
    outputs: tl.tuple,
    levels_per_unit: tl.tuple,
    batch: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    FIRST_TAP: tl.constexpr,
    TAPS: tl.constexpr,
    STEP: tl.constexpr,
    ACTIVATION_AT: tl.constexpr,
    PARTS: tl.constexpr,
    OUT: tl.constexpr,
    CHUNK: tl.constexpr,
    PITCHES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program makes BLOCK consecutive pixels, which may span rows and images."""
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, x = index // width, index % width
    y, valid = row % height, row < batch * height
    channel, chunk = tl.arange(0, OUT), tl.arange(0, CHUNK)
    SUM: tl.constexpr = tl.int32 if packed.dtype.element_ty == tl.int8 else tl.float32
    total = tl.full((BLOCK, OUT), 0, SUM)
    for i in tl.static_range(len(sources)):
        for tap in range(3 * TAPS):
            dx, dy = FIRST_TAP + tap // 3 - 1, tap % 3 - 1
            inside = valid & (x + dx >= 0) & (x + dx < width) & (y + dy >= 0) & (y + dy < height)
            at = (index + dy * width + dx).to(tl.int64) * PITCHES[i]
            pixels = tl.load(sources[i] + at[:, None] + chunk[None, :], inside[:, None], 0)
            block = packed + (i * 3 * TAPS + tap) * OUT * CHUNK
            weights = tl.load(block + channel[None, :] * CHUNK + chunk[:, None])
            total = tl.dot(pixels, weights, total, out_dtype=SUM)

    pixel = epilogue.output_pixel(row, x, width, STEP)
    loaded = epilogue.load_addends(addends, pixel, channel, valid)
    per_channel = epilogue.load_vectors(vectors, channel)
    values = epilogue.finish(total, per_channel, loaded, gains, ACTIVATION_AT)
    epilogue.store(outputs, levels_per_unit, values, pixel, channel, valid, PARTS)
