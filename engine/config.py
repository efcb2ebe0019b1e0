"""What users set: an engine's configuration, and a file job's options."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Literal, TypeAlias, get_args

from rs_engine.errors import InputError

Backend: TypeAlias = str  # "auto", or a name in selection.registry
Precision: TypeAlias = Literal["auto", "fp32", "fp16", "bf16", "int8"]
Codec: TypeAlias = Literal["deflate", "zstd", "lzw", "jpeg", "none"]
PixelFormat: TypeAlias = Literal["rgb", "nv12", "i420"]
Matrix: TypeAlias = Literal["bt601", "bt709", "bt2020"]
ChromaLocation: TypeAlias = Literal["left", "center"]
Devices: TypeAlias = int | Sequence[int] | Literal["all"] | None  # GPUs, by number

READY_NAMES = ("compact", "tiny", "nano", "cloud_gan")
DEFAULT_MODEL = "compact"
CLOUD_MODEL = "cloud_gan"
DEFAULT_SLOTS = 3
DEFAULT_MIN_PSNR = 40.0
DEFAULT_TILE_COUNT = 128
LARGEST_BATCH = 64

_MOST_SLOTS = 16


@dataclass(frozen=True)
class EngineConfig:
    """Every setting of an engine. `Engine`'s keywords build it, and it travels to workers."""

    model: str | PathLike[str] = DEFAULT_MODEL  # a ready model's name, or an ONNX file
    backend: Backend = "auto"  # one that is named is used or refused, never replaced
    precision: Precision = "auto"  # likewise
    tile: int | None = None  # the longest side of a tile, with its halo
    batch: int | None = None  # the most tiles at once on a GPU
    slots: int = DEFAULT_SLOTS  # batches in flight on each GPU
    device: Devices = None
    memory_limit: int | None = None  # in bytes
    bgr: bool = False  # OpenCV's order, for arrays in and out
    output_scale: int | None = None
    queue_size: int = 4  # frames waiting after `submit`
    drop_frames: bool = False  # whether a full queue drops its oldest frame, or blocks
    pixel_format: PixelFormat = "rgb"  # of arrays in and out; the next three describe 4:2:0
    matrix: Matrix = "bt709"
    full_range: bool = False
    chroma_location: ChromaLocation = "left"

    def __post_init__(self) -> None:
        check_choice(self.precision, get_args(Precision))
        check_choice(self.pixel_format, get_args(PixelFormat))
        check_choice(self.matrix, get_args(Matrix))
        check_choice(self.chroma_location, get_args(ChromaLocation))
        if self.batch is not None and not 1 <= self.batch <= LARGEST_BATCH:
            raise InputError(f"a batch is from 1 to {LARGEST_BATCH} tiles, not {self.batch}")
        if not 1 <= self.slots <= _MOST_SLOTS:
            raise InputError(f"there are from 1 to {_MOST_SLOTS} slots, not {self.slots}")
        if self.queue_size < 1:
            raise InputError("queue_size is at least 1")
        if isinstance(self.device, Iterable) and not isinstance(self.device, str):
            object.__setattr__(self, "device", tuple(self.device))  # so that it can be hashed

    def for_clouds(self, model: str | PathLike[str]) -> "EngineConfig":
        """Of the cloud model that works beside this engine, on the same hardware."""
        backend = "cpu" if self.backend == "cpu" else "auto"
        return EngineConfig(model, backend, device=self.device, memory_limit=self.memory_limit)


def check_choice(value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{value!r} is not one of {', '.join(choices)}")


@dataclass(frozen=True)
class FileOptions:
    """What Engine.process takes beside its paths. docs/files.md describes each."""

    window: tuple[int, int, int, int] | None = None  # left, top, width and height
    bounds: tuple[float, float, float, float] | None = None  # west, south, east and north
    bounds_crs: str | None = None  # in place of the raster's own
    clip: str | PathLike[str] | None = None  # a GeoJSON file of polygons
    resolution: float | None = None  # the output's pixel size, in the raster's units
    output_scale: float | None = None  # any from 1 to the engine's
    keep_means: bool = False
    bands: Sequence[int | str] | Literal["all"] | None = None  # counted from 1, or by name
    class_bands: Sequence[int | str] | Literal["all", "none"] | None = None
    nodata: float | None = None
    value_range: tuple[float, float] | None = None  # black and white
    compress: Codec | None = None
    cog: bool = False
    skip_clouds: bool = False
    cloud_mask: bool = False
    cloud_model: str | PathLike[str] = CLOUD_MODEL
    shadows: bool = False
    probability: bool = False

    @property
    def wants_clouds(self) -> bool:
        return self.skip_clouds or self.cloud_mask
