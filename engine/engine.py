"""The runtime's public face."""

import logging
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rs_engine.clouds import as_mask
from rs_engine.loading import load_model
from rs_engine.options import DEFAULT_MODEL, Backend, FileOptions, Precision
from rs_engine.pipeline import Progress
from rs_engine.pixels import Pixels
from rs_engine.selection import open_pipeline

if TYPE_CHECKING:
    from rs_engine.jobs.process import Report
    from rs_engine.jobs.record import Worker

_log = logging.getLogger(__name__)


class Engine:
    """Runs one model on arrays, files and folders, in tiles that leave no seams.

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
        self.backend, self.pipeline = open_pipeline(loaded, backend, precision, tile, device)
        self.runner = self.pipeline.runner
        self._close = weakref.finalize(self, self.runner.close)
        self.info, self.precision = loaded.info, self.runner.precision
        self.tile = max(self.pipeline.largest[1:])
        self._name, self._digest, self._device = Path(model).name, loaded.digest, device
        _log.info("%s", self)

    def __call__(self, frame: Pixels) -> Pixels:
        """(H, W, C) or (H, W) in; `info.scale` times that size out, in the same dtype and units.

        A cloud model gives an (H, W) uint8 mask, with 1 for cloud.
        """
        return self._delivered(self.pipeline.start(frame)())

    def map(self, frames: Iterable[Pixels]) -> Iterator[Pixels]:
        """Upscales frames in order. On a GPU it reads two ahead, to overlap their transfers."""
        # A generator of this method's own, so that the engine lives as long as it does.
        yield from map(self._delivered, self.pipeline.map(frames))

    def process(
        self,
        source: str | PathLike[str],
        target: str | PathLike[str],
        *,
        overwrite: bool = False,
        progress: Progress | None = None,
        **options: Any,
    ) -> "Report":
        """A file to a file, or a folder to a folder. An output appears whole or not at all.

        In a folder, outputs that exist are skipped, and files that fail are named in one error
        after the rest have finished. `options` are the fields of `FileOptions`.
        """
        # Late, so that users of arrays alone never load GDAL.
        from rs_engine.jobs.process import Request, process

        chosen = FileOptions(**options)
        with ExitStack() as stack:
            clouds = None
            if chosen.skip_clouds or chosen.cloud_mask:
                backend: Backend = "cpu" if self.backend == "cpu" else "auto"
                engine = Engine(chosen.cloud_model, backend=backend, device=self._device)
                clouds = stack.enter_context(engine)._worker()
            request = Request(self._worker(), clouds, chosen, overwrite)
            return process(request, fspath(source), Path(target), progress or (lambda _: None))

    def close(self) -> None:
        """Frees the model and the device. Results stay valid."""
        self._close()

    def _delivered(self, result: Pixels) -> Pixels:
        return as_mask(result) if self.info.task == "clouds" else result

    def _worker(self) -> "Worker":
        from rs_engine.jobs.record import Worker

        return Worker(self.pipeline, self._name, self._digest)

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        job = f" x{self.info.scale}" if self.info.task == "upscale" else ""
        return (
            f"{self._name}{job} on {self.runner.device_name}: "
            f"backend {self.backend}, {self.precision}, tiles up to {self.tile} px"
        )
