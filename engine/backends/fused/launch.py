"""What the plan asks of each step's launch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property

from rs_engine.backends.fused.network import Plane
from rs_engine.backends.fused.variant import Variant
from rs_engine.cuda.kernel import Argument
from rs_engine.pixels import Shape


class Launch(ABC):
    @cached_property
    def variant(self) -> Variant:
        return self._variant()

    @abstractmethod
    def bind(
        self, image: Shape, planes: Mapping[Plane, int], constants: int
    ) -> tuple[int, list[Argument]]:
        """The number of programs and their arguments, given the input's shape and the addresses."""

    def constants(self) -> bytes:
        """What must be on the device for it."""
        return b""

    @abstractmethod
    def _variant(self) -> Variant: ...
