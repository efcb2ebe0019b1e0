"""Who can be measured, and who is by default."""

from collections.abc import Collection
from typing import Literal, TypeAlias

from rs_engine.options import Backend, Precision

Rival: TypeAlias = Literal["eager", "compile", "onnxruntime"]
RIVALS: tuple[Rival, ...] = ("eager", "compile", "onnxruntime")

PRECISIONS: dict[Backend, tuple[Precision, ...]] = {
    "fused": ("fp16", "int8"),
    "tensorrt": ("fp16", "int8"),
    "cuda": ("fp16",),
    "cpu": ("fp32", "bf16", "int8"),
}


def our_forms(names: Collection[str]) -> list[tuple[Backend, Precision]]:
    return [(name, form) for name, forms in PRECISIONS.items() if name in names for form in forms]


def default_names(on_gpu: bool) -> list[str]:
    return [*(name for name in PRECISIONS if (name != "cpu") == on_gpu), *RIVALS]
