"""Names one specialisation of a kernel, without importing Triton."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from rs_engine.backends.fused.graph.network import Plane
from rs_engine.pixels import DType


class TensorMap(NamedTuple):
    """The type of an argument that TMA reads in boxes of this shape."""

    box: tuple[int, ...]
    itemsize: int


ELEMENT_TYPES = {1: "i8", 2: "fp16"}  # by size

# A scalar or pointer is spelled as Triton does: "i32", "*fp16".
Parameter: TypeAlias = "str | TensorMap | list[Parameter]"
Constants: TypeAlias = dict[str, float | str | tuple[int, ...]]


def pointer_to(plane: Plane) -> str:
    return f"*{ELEMENT_TYPES[plane.itemsize]}"


def pointer_to_pixels(dtype: DType) -> str:
    return "*u8" if dtype.itemsize == 1 else "*fp32"


@dataclass(frozen=True)
class Variant:
    module: str
    function: str
    parameters: dict[str, Parameter]
    constants: Constants
    options: dict[str, int]

    @cached_property
    def key(self) -> str:
        return repr(self)
