"""How large a batch of tiles may be. It never depends on what memory happens to be free."""

from rs_engine.config import LARGEST_BATCH, EngineConfig
from rs_engine.errors import InputError
from rs_engine.graph.info import ModelInfo
from rs_engine.pixels import Shape

LADDER = (64, 128, 192, 256, 320, 384, 512, 640, 768, 1024, 1280, 1536, 2048)
LARGEST_TILE = 4096

_CPU_BUDGET = 1 << 30
_CPU_BYTES_PER_VALUE = 6  # FP32, and half as much again for the library's changes of layout
_DEVICE_SHARE = 3  # a third of the device: a Jetson shares its memory with the host
_DEVICE_BYTES_PER_VALUE = 4  # FP32, or FP16 and as much again for the library's workspace
_MOST_VALUES = 2**31 - 1  # in one tensor, for TensorRT and cuDNN
_BATCH_PIXELS = 1 << 20  # enough to fill any GPU
_DEFAULTS = EngineConfig()


def on_cpu(info: ModelInfo, config: EngineConfig = _DEFAULTS) -> Shape:
    per_pixel = _CPU_BYTES_PER_VALUE * info.peak_values
    room = min(_CPU_BUDGET, config.memory_limit or _CPU_BUDGET)
    height, width = _tile(info, room // per_pixel, config.tile)
    _check_limit(height * width * per_pixel, config.memory_limit)
    return Shape(1, height, width)


def on_device(info: ModelInfo, memory: int, config: EngineConfig = _DEFAULTS) -> Shape:
    edges = config.slots * (info.bands + info.output_bands * info.scale**2)
    per_pixel = _DEVICE_BYTES_PER_VALUE * (info.peak_values + edges)
    room = min(memory // _DEVICE_SHARE, config.memory_limit or memory)
    affordable = min(room // per_pixel, _MOST_VALUES // info.widest_values)
    height, width = _tile(info, affordable, config.tile)
    _check_limit(height * width * per_pixel, config.memory_limit)
    wanted = config.batch or min(LARGEST_BATCH, _BATCH_PIXELS // (height * width))
    batch = min(wanted, affordable // (height * width))
    return Shape(max(1, batch) if info.batches else 1, height, width)


def _check_limit(needed: int, limit: int | None) -> None:
    if limit is not None and needed > limit:
        raise InputError(
            f"a tile needs {needed:,} bytes, which is over the memory limit of {limit:,}"
        )


def _tile(info: ModelInfo, affordable_pixels: int, asked: int | None) -> tuple[int, int]:
    """The side asked for, or the largest rung that can be afforded."""
    if info.fixed_size:
        if asked not in (None, max(info.fixed_size)):
            raise InputError(f"this model only takes tiles of {info.fixed_size}: leave tile unset")
        return info.fixed_size
    least = 2 * info.halo + info.size_multiple
    if asked is None:
        # Below four halos, three quarters of the work would be thrown away.
        smallest = next((side for side in LADDER if side >= max(least, 4 * info.halo)), least)
        asked = max([smallest, *(side for side in LADDER if side**2 <= affordable_pixels)])
    if not least <= asked <= LARGEST_TILE:
        raise InputError(
            f"with this model's halo of {info.halo} px the tile must be from {least} to "
            f"{LARGEST_TILE}, not {asked}"
        )
    side = asked - asked % info.size_multiple
    return side, side
