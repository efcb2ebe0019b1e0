"""What the plan asks of each launch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from rs_engine.backends.contract import Buffers
from rs_engine.backends.fused.graph.network import Plane
from rs_engine.backends.fused.launch.variant import Variant
from rs_engine.cuda.kernel import Argument
from rs_engine.pixels import Shape


class Addresses(NamedTuple):
    planes: Mapping[Plane, int]
    constants: int  # the launch's own
    buffers: Buffers


class Launch(ABC):
    """One step's kernel variant, constants and arguments."""

    uses_pdl = False  # programmatic dependent launch: its kernel waits for the one before

    @cached_property
    def variant(self) -> Variant:
        return self._variant()

    @abstractmethod
    def bind(self, image: Shape, at: Addresses) -> tuple[int, list[Argument]]:
        """The number of programs and their arguments, for an input of this shape."""

    def constants(self) -> bytes:
        """What must be on the device for it."""
        return b""

    @abstractmethod
    def _variant(self) -> Variant: ...
