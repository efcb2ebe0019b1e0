"""The names that users choose between."""

from typing import Literal, TypeAlias

Backend: TypeAlias = Literal["auto", "cpu", "cuda", "fused", "tensorrt"]
Precision: TypeAlias = Literal["auto", "fp32", "fp16", "bf16", "int8"]

DEFAULT_MODEL = "compact"
DEFAULT_MIN_PSNR = 40.0
DEFAULT_TILE_COUNT = 128
