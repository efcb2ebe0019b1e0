"""Where a sliding window reads, for convolution and pooling."""

import triton
import triton.language as tl


@triton.jit
def tap(
    row: tl.tensor,
    x: tl.tensor,
    dy: tl.tensor,
    dx: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    STRIDE: tl.constexpr,
    REPEATS_EDGES: tl.constexpr,
) -> tl.tuple:
    """The source pixel's number, and whether it is in the image. `row` runs through the batch.

    `row`, `x` and the sizes are the output's, which the stride makes smaller than the source's.
    """
    down, across = row % height * STRIDE + dy, x * STRIDE + dx
    if REPEATS_EDGES:
        down = tl.minimum(tl.maximum(down, 0), height * STRIDE - 1)
        across = tl.minimum(tl.maximum(across, 0), width * STRIDE - 1)
    inside = (across >= 0) & (across < width * STRIDE) & (down >= 0) & (down < height * STRIDE)
    return (row // height * height * STRIDE + down).to(tl.int64) * (width * STRIDE) + across, inside
