"""The runtime's public face."""

import logging
import os
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from rs_engine.config import DEFAULT_MODEL, EngineConfig, FileOptions
from rs_engine.cuda.arrays import is_on_gpu
from rs_engine.errors import BackendError, InputError
from rs_engine.files.jobs.requests import Models, OpenModel
from rs_engine.models.conventions import with_pixel_format
from rs_engine.pictures.clouds import as_mask
from rs_engine.pipeline.frames import Roi, check_frame, check_out, region_of, size_of
from rs_engine.pipeline.gpu_frames import start_on_gpu
from rs_engine.pipeline.pending import Pending, in_order
from rs_engine.pipeline.pipeline import Pipeline, Progress
from rs_engine.pipeline.stats import Meter, Stats
from rs_engine.pipeline.submission import Queue, Submitted
from rs_engine.pipeline.yuv_frames import start_yuv
from rs_engine.pixels import Pixels
from rs_engine.selection.loading import as_configured, load_model
from rs_engine.selection.opening import open_pipeline

if TYPE_CHECKING:
    from rs_engine.files.jobs.process import Report

_log = logging.getLogger(__name__)


class Engine:
    """Runs one model on arrays, files and folders, in tiles that leave no seams.

    `model` is a ready model's name, an ONNX file or a whole `EngineConfig`. `settings` are that
    class's fields. Several threads may share an engine.
    """

    def __init__(
        self, model: str | PathLike[str] | EngineConfig = DEFAULT_MODEL, **settings: Any
    ) -> None:
        given = model if isinstance(model, EngineConfig) else EngineConfig(model)
        self.config = config = replace(given, **settings)
        source = load_model(config.model, config.precision)
        loaded = as_configured(source, config)
        # A 4:2:0 pipeline's pixels are squares of two by two of the caller's.
        unit = 1 if config.pixel_format == "rgb" else 2
        self.backend, self.pipeline = open_pipeline(
            with_pixel_format(loaded, config),
            replace(config, tile=config.tile and config.tile // unit),
        )
        self.runner, self._meter = self.pipeline.runner, Meter()
        self._queue = Queue(config.queue_size, self.runner.depth, config.drop_frames, self._meter)
        resources = ExitStack()
        resources.callback(self.pipeline.close)
        resources.callback(self._queue.close)
        self._process = os.getpid()
        self._close = weakref.finalize(self, _close_in, self._process, resources)
        self.info, self.precision = loaded.info, self.runner.precision
        self.tile = unit * max(self.pipeline.largest[1:])
        for_files = replace(self.pipeline, reverses_bands=config.bgr)
        self._opened = OpenModel(for_files, Path(config.model).name, source.digest)
        _log.info("%s", self)

    def __call__(
        self,
        frame: Pixels,
        *,
        out: Pixels | None = None,
        roi: Roi | None = None,
        stream: Any = None,
    ) -> Pixels:
        """(H, W, C) or (H, W) in; `info.scale` times that size out, in the same dtype and units.

        With a 4:2:0 `pixel_format`, frames are (H * 3 / 2, W) in and out.

        `roi` is the left, top, width and height of the only part wanted. A GPU array gives one
        of its own kind, ordered on `stream`. A cloud model gives an (H, W) mask, 1 for cloud.
        """
        return self._start(time.perf_counter(), frame, out, roi, stream).result()

    def map(
        self, frames: Iterable[Pixels], *, roi: Roi | None = None, stream: Any = None
    ) -> Iterator[Pixels]:
        """Results in order. On a GPU it reads ahead, to keep every slot busy."""
        started = (self._start(time.perf_counter(), frame, None, roi, stream) for frame in frames)
        return in_order(started, self.runner.depth)

    def submit(
        self,
        frame: Pixels,
        *,
        out: Pixels | None = None,
        roi: Roi | None = None,
        stream: Any = None,
    ) -> Submitted:
        """As a call, but gives a future, which can be awaited. `frame` may be reused at once.

        If the queue is full it waits or, with `drop_frames`, drops the oldest frame in it.
        """
        self._check_process()
        start = partial(self._start, time.perf_counter())
        if is_on_gpu(frame) or is_on_gpu(out):
            pending = start(frame, out, roi, stream)  # here, in its place on the caller's stream
            return self._queue.put(lambda: pending, is_started=True)
        check_frame(frame)
        roi = None if roi is None else tuple(roi)
        return self._queue.put(partial(start, frame.copy(), out, roi, None), is_started=False)

    def warmup(
        self, height: int, width: int, *, dtype: DTypeLike = np.uint8, roi: Roi | None = None
    ) -> None:
        """Allocates, compiles and captures all that frames of this size need."""
        is_rgb = self.config.pixel_format == "rgb"
        if min(height, width) < 1 or (height % 2 and not is_rgb):
            raise InputError(f"a frame in {self.config.pixel_format} is not {width} x {height}")
        shape = (height, width, self.info.bands) if is_rgb else (height * 3 // 2, width)
        blank, starts = np.zeros(shape, dtype), self.runner.starts_to_warm
        for pending in [self._pending(blank, None, roi, None) for _ in range(starts)]:
            pending.result()

    @property
    def opened(self) -> OpenModel:
        """The model as file jobs use it."""
        self._check_process()
        if self.config.pixel_format != "rgb":
            raise InputError("pixel_format is for video frames: open another engine for files")
        return self._opened

    @property
    def stats(self) -> Stats:
        """Of the arrays given so far. A latency runs from the call until the result is ready."""
        return self._meter.read()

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
        from rs_engine.files.jobs.flow import carry_out
        from rs_engine.files.jobs.process import process

        chosen = FileOptions(**options)
        with ExitStack() as stack:
            engines = [self]
            if chosen.wants_clouds:
                engines.append(
                    stack.enter_context(Engine(self.config.for_clouds(chosen.cloud_model)))
                )
            models = Models(*(engine.opened for engine in engines))
            here = partial(carry_out, models=models, progress=progress or (lambda _: None))
            infos = [engine.info for engine in engines]
            return process(fspath(source), Path(target), chosen, overwrite, infos, here)

    def close(self) -> None:
        """Finishes what was submitted, then frees the model and the device. Results stay valid."""
        self._close()

    def _start(
        self, since: float, frame: Any, out: Any, roi: Roi | None, stream: Any
    ) -> Pending[Pixels]:
        pending = self._pending(frame, out, roi, stream)
        return pending.then(partial(self._counted, since))  # which also keeps the engine alive

    def _pending(self, frame: Any, out: Any, roi: Roi | None, stream: Any) -> Pending[Pixels]:
        self._check_process()
        if self.config.pixel_format != "rgb":
            return start_yuv(self.pipeline, self.config.pixel_format, frame, out, roi, stream)
        if is_on_gpu(frame) or is_on_gpu(out):
            return start_on_gpu(self.pipeline, frame, out, roi, stream)
        if self.info.task == "clouds":
            return _start_mask(self.pipeline, frame, out, roi)
        return self.pipeline.start(frame, roi=roi, out=out)

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise BackendError(
                "an engine's threads and GPU context do not survive a fork: open it in the child"
            )

    def _counted(self, since: float, result: Pixels) -> Pixels:
        self._meter.finished(time.perf_counter() - since)
        return result

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        job = f" x{self.info.scale}" if self.info.task == "upscale" else ""
        return (
            f"{self._opened.name}{job} on {self.runner.device_name}: "
            f"backend {self.backend}, {self.precision}, tiles up to {self.tile} px"
        )


def _close_in(process: int, resources: ExitStack) -> None:
    """A forked child holds a copy, whose threads and device are still the parent's."""
    if os.getpid() == process:
        resources.close()


def _start_mask(
    pipeline: Pipeline, frame: Pixels, out: Pixels | None, roi: Roi | None
) -> Pending[Pixels]:
    if out is None:
        return pipeline.start(frame, roi=roi).then(as_mask)
    check_frame(frame)
    check_out(out, size_of(region_of(roi, *frame.shape[:2]), 1), np.dtype(np.uint8))

    def filled(chances: Pixels) -> Pixels:
        out[:] = as_mask(chances)
        return out

    return pipeline.start(frame, roi=roi).then(filled)
