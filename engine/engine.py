"""The runtime's public face."""

import logging
import weakref
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path

from rs_engine.io.jobs import Report, process
from rs_engine.loading import load_model
from rs_engine.options import DEFAULT_MODEL, Backend, Precision
from rs_engine.pipeline import Progress
from rs_engine.pixels import Pixels
from rs_engine.selection import open_pipeline

_log = logging.getLogger(__name__)


class Engine:
    """Upscales arrays, files and folders with one model, in tiles that leave no seams.

    `model` is a ready model's name or an ONNX file. A backend or precision that is named is
    used or refused, never replaced. `tile` is the longest side of a tile with its halo, and
    `device` a GPU's number. Several threads may share an engine.
    """

    def __init__(
        self,
        model: str | PathLike[str] = DEFAULT_MODEL,
        *,
        backend: Backend = "auto",
        precision: Precision = "auto",
        tile: int | None = None,
        device: int | None = None,
    ) -> None:
        loaded = load_model(model, precision)
        self.backend, self._pipeline = open_pipeline(loaded, backend, precision, tile, device)
        self.runner = self._pipeline.runner
        self._close = weakref.finalize(self, self.runner.close)
        self.info, self.precision = loaded.info, self.runner.precision
        self.tile = max(self._pipeline.largest[1:])
        self._name = Path(model).name
        _log.info("%s", self)

    def __call__(self, frame: Pixels) -> Pixels:
        """(H, W, C) or (H, W) in; `info.scale` times that size out, in the same dtype and units."""
        return self._pipeline.start(frame)()

    def map(self, frames: Iterable[Pixels]) -> Iterator[Pixels]:
        """Upscales frames in order. On a GPU it reads two ahead, to overlap their transfers."""
        # A generator of this method's own, so that the engine lives as long as it does.
        yield from self._pipeline.map(frames)

    def process(
        self,
        source: str | PathLike[str],
        target: str | PathLike[str],
        *,
        overwrite: bool = False,
        progress: Progress | None = None,
    ) -> Report:
        """A file to a file, or a folder to a folder. An output appears whole or not at all.

        In a folder, outputs that exist are skipped, and files that fail are named in one error
        after the rest have finished.
        """
        return process(self._pipeline, Path(source), Path(target), overwrite, progress)

    def close(self) -> None:
        """Frees the model and the device. Results stay valid."""
        self._close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        return (
            f"{self._name} x{self.info.scale} on {self.runner.device_name}: "
            f"backend {self.backend}, {self.precision}, tiles up to {self.tile} px"
        )
