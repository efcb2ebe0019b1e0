"""Reads and writes pixels that the caller keeps in several planes, as NV12's are."""

import triton
import triton.language as tl

from rs_engine.backends.fused.kernels import instructions


@triton.jit
def read_planar(
    image: tl.tensor,
    plane: tl.tensor,
    pixels: tl.tensor,
    area: tl.tensor,
    WHITE: tl.constexpr,
    ENDS: tl.constexpr,
    BANDS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`area` is one tile's pixels. The caller's plane i holds the bands from ENDS[i] on."""
    pixel = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    channel = tl.arange(0, WIDTH)[None, :]
    first, count = 0 * channel, 0 * channel
    for i in tl.static_range(len(ENDS) - 1):
        first = tl.where(channel >= ENDS[i], ENDS[i], first)
        count = tl.where(channel >= ENDS[i], ENDS[i + 1] - ENDS[i], count)
    start = ((pixel // area).to(tl.int64) * BANDS + first) * area
    at = image + start + pixel % area * count + channel - first
    values = tl.load(at, (pixel < pixels) & (channel < BANDS), 0)
    values = values.to(tl.float32) * (WHITE / 255 if values.dtype == tl.uint8 else WHITE)
    tl.store(plane + pixel.to(tl.int64) * WIDTH + channel, values.to(tl.float16), pixel < pixels)


@triton.jit
def write_planar(
    blocks: tl.tensor,
    picture: tl.tensor,
    status: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    WHITE: tl.constexpr,
    FIRST: tl.constexpr,
    COUNT: tl.constexpr,
    BANDS: tl.constexpr,
    SHUFFLE: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Fills the plane of COUNT bands from FIRST. The sizes are those of one tile of `blocks`.

    A program writes up to BLOCK values of one row, so that no thread divides by a size.
    """
    run = width * (SHUFFLE * COUNT)
    pieces = (run + BLOCK - 1) // BLOCK
    row = (tl.program_id(0) // pieces).to(tl.int64)  # of the result, over all the tiles
    place = tl.program_id(0) % pieces * BLOCK + tl.arange(0, BLOCK)
    x, valid = place // COUNT, place < run
    channel = (row % SHUFFLE * SHUFFLE + x % SHUFFLE) * BANDS + FIRST + place % COUNT
    at = blocks + (row // SHUFFLE * width + x // SHUFFLE) * WIDTH + channel
    values = tl.load(at, valid, 0).to(tl.float32)
    tl.store(status + 0 * place, values, valid & (values * 0 != 0))

    rows = height * SHUFFLE
    start = (row // rows * BANDS + FIRST) * rows * width * SHUFFLE + row % rows * run
    DTYPE: tl.constexpr = picture.dtype.element_ty
    if tl.uint8 == DTYPE:
        values = instructions.to_bytes(values * (255 / WHITE), DTYPE)
    else:
        values = tl.minimum(tl.maximum(values / WHITE, 0.0), 1.0)
    tl.store(picture + start + place, values, valid)
