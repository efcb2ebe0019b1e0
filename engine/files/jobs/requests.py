"""What is asked of each output, and how it went. All but the models can travel to a worker."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rs_engine.config import FileOptions
from rs_engine.errors import EngineError
from rs_engine.pictures.values import ValueRange
from rs_engine.pipeline.pipeline import Pipeline


@dataclass(frozen=True)
class OpenModel:
    """A model's pipeline, and the name and digest that outputs record of it."""

    pipeline: Pipeline
    name: str
    digest: str


class Models(NamedTuple):
    main: OpenModel
    clouds: OpenModel | None = None


@dataclass(frozen=True)
class Share:
    """Some blocks of an output that several workers make, and what they must all agree on."""

    key: str
    ranges: tuple[ValueRange, ...]
    blocks: tuple[int, ...]  # none for the task that assembles the file


@dataclass(frozen=True)
class Request:
    """One output to make."""

    source: str
    target: Path
    options: FileOptions
    overwrite: bool
    redo: bool = False  # whether even this same job's finished output is replaced
    is_side_mask: bool = False  # it is the cloud model's, beside the main one's
    most_blocks: int | None = None  # with more to do, it is only planned, and comes back to share
    share: Share | None = None

    @property
    def is_partial(self) -> bool:
        """Whether it makes some blocks, and leaves the assembly to another."""
        return bool(self.share and self.share.blocks)


@dataclass(frozen=True)
class Outcome:
    """How a request went. With none of these set, its output already existed."""

    request: Request
    written: bool = False
    pixels: int = 0  # of input
    cloud_cover: float | None = None  # for a mask
    error: EngineError | None = None
    to_share: Share | None = None
