"""The 3x3 convolution for Hopper, in Gluon. Weights stay in shared memory; input is read once.

A block is two workers of one warp group each (warp specialisation), so that one can multiply while
the other stores. Each worker walks along a strip of 64 columns, and owns a ring of input rows.

    the block     TMA loads the weights once. Both workers wait for them on one mbarrier.
    each worker   waits for the launch before (PDL), then has TMA fill every stage of its ring.
      each row    waits on that stage's mbarrier;
                  multiplies it into three output rows with WGMMA, and waits for the products;
                  meets its own warps at a barrier, so that none still reads the stage;
                  has TMA refill the stage with a later row;
                  finishes and stores the oldest output row, which is now complete.

All the strips of a batch form one line of rows, each strip led by a row of padding. That line is
cut evenly among the workers, whatever the shape.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.language.extra.cuda import gdc

from rs_engine.backends.fused.kernels import epilogue
from rs_engine.backends.fused.kernels.shared_views import (
    barrier,
    pixels_of,
    reinterpret,
    stage_of,
    tma_load,
    two_blocks,
)

STRIP = gl.constexpr(64)
LOADED = gl.constexpr(66)  # a strip and its two neighbouring columns: the tensor maps' real box
PITCH = gl.constexpr(72)  # the swizzle pattern repeats every 8 pixels


@gluon.constexpr_function
def _bytes(count: int, dtype: gl.dtype) -> int:
    return int(count * dtype.primitive_bitwidth // 8)


@gluon.constexpr_function
def _swizzled(channels: int, dtype: gl.dtype) -> gl.NVMMASharedLayout:
    return gl.NVMMASharedLayout(_bytes(channels, dtype), dtype.primitive_bitwidth)


@gluon.constexpr_function
def _accumulator(channels: int, dtype: gl.dtype) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, channels, 32 // _bytes(1, dtype)])


@gluon.constexpr_function
def _stored(channels: int) -> gl.DistributedLinearLayout:
    """The accumulator's layout in channel order, with a thread's adjacent channels first."""
    run = min(8, channels // 4)
    adjacent = [[0, step] for step in (1, 2, 4) if step < run]
    registers = adjacent + [[0, 32]] * (channels > 32) + [[8, 0]]
    lanes = [[0, run], [0, 2 * run], [1, 0], [2, 0], [4, 0]]
    return gl.DistributedLinearLayout(registers, lanes, [[16, 0], [32, 0]], [], [64, channels])


@gluon.jit
def _in_channel_order(total: gl.tensor) -> gl.tensor:
    """Undoes the packed weights' order, which leaves each thread adjacent channels to store."""
    OUT: gl.constexpr = total.shape[1]
    PAIRS: gl.constexpr = min(4, OUT // 8)
    total = total.reshape(STRIP, OUT // (8 * PAIRS), PAIRS, 4, 2)
    total = total.permute(0, 1, 3, 2, 4).reshape(STRIP, OUT)
    return gl.convert_layout(total, _stored(OUT), assert_trivial=True)


@gluon.jit
def _locate(position: gl.tensor, sizes: gl.tuple) -> gl.tuple:
    """The image, row and first column at a position on the line. Row -1 is the padding."""
    _, height, width, _ = sizes
    strip, strips = position // (height + 1), gl.cdiv(width, STRIP)
    return position, strip // strips, position % (height + 1) - 1, strip % strips * STRIP


@gluon.jit
def _advance(place: gl.tuple, sizes: gl.tuple) -> gl.tuple:
    position, image, y, x = place
    _, height, _, direction = sizes
    position, y = position + direction, y + direction
    if (y < -1) | (y >= height):  # division is slow, so only a change of strip pays for it
        position, image, y, x = _locate(position, sizes)
    return position, image, y, x


@gluon.jit
def _share(worker: gl.constexpr, sizes: gl.tuple) -> gl.tuple:
    """The position of a worker's first input row, and how many it reads."""
    batch, height, width, direction = sizes
    line = batch * gl.cdiv(width, STRIP) * (height + 1)
    # Numbered so that, when rows are few, every multiprocessor gets some before any gets more.
    number, workers = worker * gl.num_programs(0) + gl.program_id(0), 2 * gl.num_programs(0)
    share, longer = (line - 1) // workers, (line - 1) % workers
    begin = 1 + number * share + gl.minimum(number, longer)
    count = share + gl.where(number < longer, 1, 0)
    return gl.where(direction > 0, begin - 1, begin + count), gl.where(count > 0, count + 2, 0)


@gluon.jit
def _fetch(
    sources: gl.tuple,
    stage: gl.tuple,
    arrived: gl.shared_memory_descriptor,
    place: gl.tuple,
    wanted: gl.tensor,
) -> None:
    """Starts the TMA loads of one input row into a stage. `arrived` is the stage's mbarrier."""
    CHUNK: gl.constexpr = sources[0].block_shape[3]
    LAYOUT: gl.constexpr = sources[0].layout
    _, image, y, x = place
    mbarrier.expect(arrived, _bytes(len(sources) * LOADED * CHUNK, sources[0].dtype), wanted)
    for i in gl.static_range(len(sources)):
        row = pixels_of(stage, i * PITCH, STRIP, LAYOUT)
        tma_load(sources[i], [image, y, x - 1, 0], arrived, row, wanted)


@gluon.jit
def _multiply(
    row: gl.tuple,
    older: gl.tensor,
    newest: gl.tensor,
    SOURCES: gl.constexpr,
    FIRST_TAP: gl.constexpr,
    OLDER: gl.constexpr,
    NEWEST: gl.constexpr,
) -> gl.tuple:
    """Adds one input row to the two older output rows, and starts the newest with it."""
    stage, weights, zero = row
    CHUNK: gl.constexpr = weights.shape[2]
    TAPS: gl.constexpr = weights.shape[0] // (3 * SOURCES)
    LAYOUT: gl.constexpr = _swizzled(CHUNK, weights.dtype)
    for j in gl.static_range(SOURCES * TAPS):
        strip = pixels_of(stage, j // TAPS * PITCH + FIRST_TAP + j % TAPS, STRIP, LAYOUT)
        if OLDER:
            # Two rows in one product read the strip once: shared memory is the bottleneck.
            two = two_blocks(weights, zero, 3 * j)
            older = hopper.warpgroup_mma(strip, two.permute((1, 0)), older, is_async=True)
        if NEWEST:
            one = weights.index(zero + 3 * j + 2).permute((1, 0))
            newest = hopper.warpgroup_mma(strip, one, newest, use_acc=j > 0, is_async=True)
    return hopper.warpgroup_mma_wait(0, deps=[older, newest])


@gluon.jit
def _take_row(
    i: gl.tensor,
    older: gl.tensor,
    ahead: gl.tuple,
    inputs: gl.tuple,
    FIRST_TAP: gl.constexpr,
    OLDER: gl.constexpr,
    NEWEST: gl.constexpr,
) -> gl.tuple:
    """Multiplies input row `i` and refills its stage. Gives the output row that it completes."""
    sources, weights, ring, arrived, sizes, rows = inputs
    OUT: gl.constexpr = weights.shape[1]
    STAGES: gl.constexpr = arrived.shape[0]
    ONE_ROW: gl.constexpr = _accumulator(OUT, ring.dtype)
    i = gl.to_tensor(i)
    stage, filled = stage_of(ring, i % STAGES, len(sources) * PITCH), arrived.index(i % STAGES)
    mbarrier.wait(filled, i // STAGES % 2)
    # A zero that the compiler cannot see, or it would hold every weight block's address in
    # registers for the whole loop, and spill.
    zero = (i + sizes[0]) >> 31
    row = (stage, weights, zero)
    blank = gl.zeros([STRIP, OUT], older.dtype, ONE_ROW)
    older, newest = _multiply(row, older, blank, len(sources), FIRST_TAP, OLDER, NEWEST)
    barrier()
    _fetch(sources, stage, filled, ahead, i + STAGES < rows)

    done, middle = older.reshape(STRIP, 2, OUT).permute(0, 2, 1).split()
    middle = gl.convert_layout(middle, ONE_ROW, assert_trivial=True)
    rolled = gl.join(middle, newest).permute(0, 2, 1).reshape(STRIP, 2 * OUT)
    # A sum, not a move: the assembler would try to share the registers, and stall the products.
    rolled += zero.to(rolled.dtype)
    rolled = gl.convert_layout(rolled, _accumulator(2 * OUT, ring.dtype), assert_trivial=True)
    return _in_channel_order(done), rolled, _advance(ahead, sizes)


@gluon.jit
def _work(
    memory: gl.tuple,
    arguments: gl.tuple,
    WORKER: gl.constexpr,
    FIRST_TAP: gl.constexpr,
    HALF_SUMS: gl.constexpr,
    STEP: gl.constexpr,
    ACTIVATION_AT: gl.constexpr,
    PARTS: gl.constexpr,
    PERIODS: gl.constexpr,
    PICTURE: gl.constexpr,
) -> None:
    weights, weights_arrived, ring, arrived = memory
    sources, vectors, addends, gains, outputs, levels_per_unit, sizes = arguments
    _, height, width, _ = sizes
    OUT: gl.constexpr = weights.shape[1]
    FLOAT: gl.constexpr = gl.float16 if HALF_SUMS else gl.float32
    SUM: gl.constexpr = gl.int32 if ring.dtype == gl.int8 else FLOAT
    column = gl.arange(0, STRIP, gl.SliceLayout(1, _stored(OUT)))
    channel = gl.arange(0, OUT, gl.SliceLayout(0, _stored(OUT)))
    per_channel = epilogue.load_vectors(vectors, channel)
    first, rows = _share(WORKER, sizes)
    inputs = (sources, weights, ring, arrived, sizes, rows)
    ahead = _locate(first, sizes)
    behind = _advance(ahead, sizes)

    gdc.gdc_wait()  # PDL: all before this overlaps the end of the previous launch
    for i in range(arrived.shape[0]):
        stage = stage_of(ring, i, len(sources) * PITCH)
        _fetch(sources, stage, arrived.index(i), ahead, i < rows)
        ahead = _advance(ahead, sizes)
    mbarrier.wait(weights_arrived, 0)

    if rows > 0:
        # The rows just outside the share are never made. In a small frame they are many.
        older = gl.zeros([STRIP, 2 * OUT], SUM, _accumulator(2 * OUT, ring.dtype))
        for opening in gl.static_range(2):
            done, older, ahead = _take_row(
                opening, older, ahead, inputs, FIRST_TAP, opening > 0, True
            )
        bounds = (2, gl.maximum(2, rows - 2), rows)
        for part in gl.static_range(2):
            for i in range(bounds[part], bounds[part + 1]):
                _, image, y, x = behind
                row, x = image * height + y, x + column
                pixel, valid = epilogue.output_pixel(row, x, width, STEP), (x < width) & (y >= 0)
                loaded = epilogue.load_addends(addends, pixel, channel, valid, PERIODS)
                done, older, ahead = _take_row(i, older, ahead, inputs, FIRST_TAP, True, part == 0)
                values = epilogue.finish(done, per_channel, loaded, gains, channel, ACTIVATION_AT)
                if PICTURE[0]:
                    epilogue.draw(outputs, values, (row, x, width), channel, valid, PICTURE)
                else:
                    epilogue.store(outputs, levels_per_unit, values, pixel, channel, valid, PARTS)
                behind = _advance(behind, sizes)


@gluon.jit
def _ring(sources: gl.tuple, STAGES: gl.constexpr) -> gl.tuple:
    """A worker's input rows, and the mbarriers that say when each has arrived."""
    PIXELS: gl.constexpr = STAGES * len(sources) * PITCH
    CHUNK: gl.constexpr = sources[0].block_shape[3]
    DTYPE: gl.constexpr = sources[0].dtype
    # Allocated swizzled for its alignment, then seen as a plain list of pixels.
    ring = gl.allocate_shared_memory(DTYPE, [PIXELS // 8, 8, CHUNK], _swizzled(CHUNK, DTYPE))
    plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    arrived = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(STAGES):
        mbarrier.init(arrived.index(i), count=1)
    return reinterpret(ring, DTYPE, [PIXELS, CHUNK], plain), arrived


@gluon.jit
def conv(
    sources: gl.tuple,
    packed: tma.tensor_descriptor,
    vectors: gl.tensor,
    addends: gl.tuple,
    gains: gl.tuple,
    outputs: gl.tuple,
    levels_per_unit: gl.tuple,
    batch: gl.tensor,
    height: gl.tensor,
    width: gl.tensor,
    direction: gl.tensor,
    FIRST_TAP: gl.constexpr,
    TAPS: gl.constexpr,
    STEP: gl.constexpr,
    ACTIVATION_AT: gl.constexpr,
    PARTS: gl.constexpr,
    PERIODS: gl.constexpr,
    PICTURE: gl.constexpr,
    STAGES: gl.constexpr,
    REGISTERS: gl.constexpr,
    HALF_SUMS: gl.constexpr,
) -> None:
    gdc.gdc_launch_dependents()
    OUT: gl.constexpr = packed.block_shape[0]
    CHUNK: gl.constexpr = packed.block_shape[1]
    BLOCKS: gl.constexpr = len(sources) * TAPS * 3
    weights = gl.allocate_shared_memory(packed.dtype, [BLOCKS, OUT, CHUNK], packed.layout)
    arrived = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(arrived, count=1)
    first = (weights, arrived) + _ring(sources, STAGES)  # noqa: RUF005 (Triton cannot unpack)
    second = (weights, arrived) + _ring(sources, STAGES)  # noqa: RUF005
    hopper.fence_async_shared()

    mbarrier.expect(arrived, _bytes(BLOCKS * OUT * CHUNK, packed.dtype))
    for i in range(BLOCKS):
        # Kernel rows go in the order of the output rows that they feed, oldest first.
        block = i // 3 * 3 + 1 + direction * (1 - i % 3)
        tma_load(packed, [block * OUT, 0], arrived, weights.index(i))

    sizes = (batch, height, width, direction)
    arguments = (sources, vectors, addends, gains, outputs, levels_per_unit, sizes)
    gl.warp_specialize(
        [
            (_work, (first, arguments, 0, FIRST_TAP, HALF_SUMS,
                     STEP, ACTIVATION_AT, PARTS, PERIODS, PICTURE)),
            (_work, (second, arguments, 1, FIRST_TAP, HALF_SUMS,
                     STEP, ACTIVATION_AT, PARTS, PERIODS, PICTURE)),
        ],
        [4],
        [REGISTERS],
    )  # fmt: skip
