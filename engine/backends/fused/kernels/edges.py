"""From the caller's pixels to the first plane, and from the last plane back."""

import triton
import triton.language as tl


@triton.jit
def read_image(
    image: tl.tensor,
    plane: tl.tensor,
    pixels: tl.tensor,
    BANDS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    pixel = (tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[:, None]
    channel = tl.arange(0, WIDTH)[None, :]
    values = tl.load(image + pixel * BANDS + channel, (pixel < pixels) & (channel < BANDS), 0)
    if values.dtype == tl.uint8:
        values = values.to(tl.float32) * (1 / 255)
    tl.store(plane + pixel * WIDTH + channel, values.to(tl.float16), pixel < pixels)


@triton.jit
def write_image(
    plane: tl.tensor,
    image: tl.tensor,
    status: tl.tensor,
    width: tl.tensor,
    SHUFFLE: tl.constexpr,
    RUN: tl.constexpr,
    GROUP: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program writes part of a row, to which each pixel of the plane gives RUN values.

    GROUP divides RUN: that many values move together.
    """
    groups = width * (RUN // GROUP)
    programs = (groups + BLOCK - 1) // BLOCK
    row = (tl.program_id(0) // programs).to(tl.int64)
    group = (tl.program_id(0) % programs * BLOCK + tl.arange(0, BLOCK))[:, None]
    lane = tl.arange(0, GROUP)[None, :]
    source = plane + row // SHUFFLE * width * WIDTH + row % SHUFFLE * RUN
    offset = group // (RUN // GROUP) * WIDTH + group % (RUN // GROUP) * GROUP
    values = tl.load(source + offset + lane, group < groups, 0).to(tl.float32)
    if tl.max(tl.where(tl.abs(values) < float("inf"), 0, 1)) > 0:
        tl.store(status, float("inf"))
    values = tl.minimum(tl.maximum(values, 0.0), 1.0)
    if image.dtype.element_ty == tl.uint8:
        values = (values * 255 + 0.5).to(tl.uint8)
    tl.store(image + (row * groups + group) * GROUP + lane, values, group < groups)
