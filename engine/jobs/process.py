"""A file or a folder in, a file or a folder out: which outputs to make, and which are made."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from rasterio.windows import Window

from rs_engine.clouds import CLEAR, CLOUD
from rs_engine.errors import InputError, OutputError
from rs_engine.io.formats.choice import MASK_SUFFIXES, TIFF_SUFFIXES
from rs_engine.io.gdal import environment, open_raster
from rs_engine.io.listing import WRITABLE_SUFFIXES, images_in, is_product
from rs_engine.io.scene import open_scene
from rs_engine.jobs.flow import Flow, Order
from rs_engine.jobs.job import Job
from rs_engine.jobs.parts import discard_parts
from rs_engine.jobs.record import Worker, job_key, recorded_key
from rs_engine.options import Codec, FileOptions
from rs_engine.pipeline import Progress

_log = logging.getLogger(__name__)

_NAMED_FAILURES = 5
_COVER_PIXELS = 1 << 24  # read at a time


@dataclass
class Report:
    written: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)  # outputs that already existed
    pixels: int = 0  # of input
    cloud_cover: dict[Path, float] = field(default_factory=dict)  # of each mask's valid pixels


@dataclass(frozen=True)
class Request:
    worker: Worker
    cloud_worker: Worker | None
    options: FileOptions
    overwrite: bool


def process(request: Request, source: str, target: Path, progress: Progress) -> Report:
    _check_options(request)
    path = Path(source)
    is_folder = path.is_dir() and not is_product(path) and path.suffix != ".zarr"
    if target.exists() and path.exists() and target.samefile(path):
        raise OutputError(f"{target} is the input: choose another output")
    if target.exists() and target.is_dir() != is_folder:
        raise OutputError(f"{source} and {target} must be both files or both folders")
    if not is_folder and target.exists() and not request.overwrite:
        raise OutputError(f"{target} exists: ask to overwrite it (--overwrite)")
    pairs = _pairs_in(path, target, request) if is_folder else [(source, target)]
    # Under --overwrite, this is how a run tells its own outputs from those it is to replace.
    unfinished = target / ".unfinished" if is_folder and request.overwrite else None
    redo = request.overwrite and not (unfinished and unfinished.exists())
    orders, masks = _orders(pairs, request, redo)
    if unfinished:
        target.mkdir(parents=True, exist_ok=True)
        unfinished.touch()
    Flow(orders, request.worker.pipeline.runner.depth, progress).run()
    failed = [order for order in orders if order.error]
    if unfinished and not any(isinstance(order.error, OutputError) for order in failed):
        unfinished.unlink(missing_ok=True)
    if failed and not is_folder:
        raise failed[-1].error or AssertionError
    if failed:
        _raise_for(failed, len(pairs), path)
    return Report(
        [order.target for order in orders if order.written],
        [order.target for order in orders if not order.written],
        sum(
            order.pixels
            for order in orders
            if not request.cloud_worker or order.target not in masks
        ),
        {
            order.target: _cloud_cover(order.target)
            for order in orders
            if order.written and order.target in masks
        },
    )


def _check_options(request: Request) -> None:
    options, info = request.options, request.worker.pipeline.info
    if options.compress not in (None, *get_args(Codec)):
        raise InputError(f"the codec is one of {', '.join(get_args(Codec))}")
    if options.value_range is not None:
        ends = options.value_range
        if len(ends) != 2 or not 0 < ends[1] - ends[0] < math.inf:
            raise InputError("a range is the value of black, then the higher one of white")
    if request.cloud_worker and info.task == "clouds":
        raise InputError("--skip-clouds and --cloud-mask go with an upscaler")
    if request.cloud_worker and request.cloud_worker.pipeline.info.task != "clouds":
        raise InputError(f"{request.cloud_worker.name} is not a cloud model")


def _pairs_in(source: Path, target: Path, request: Request) -> list[tuple[str, Path]]:
    if source.resolve().is_relative_to(target.resolve()):
        raise OutputError(f"{target} holds the input, which could be overwritten: choose another")
    names = images_in(source, leave_out=target.resolve())
    if not names:
        raise InputError(f"{source} holds no images")
    kept: tuple[str, ...] = WRITABLE_SUFFIXES
    if request.options.cog or request.options.compress:
        kept = TIFF_SUFFIXES
    elif request.worker.pipeline.info.task == "clouds":
        kept = MASK_SUFFIXES
    renamed = [name if name.suffix.lower() in kept else name.with_suffix(".tif") for name in names]
    uses = Counter(str(name).lower() for name in renamed)
    return [
        # a.jp2 beside a.tif becomes a.jp2.tif.
        (
            str(source / old),
            target / (f"{old}.tif" if new != old and uses[str(new).lower()] > 1 else new),
        )
        for old, new in zip(names, renamed, strict=True)
    ]


def _orders(
    pairs: list[tuple[str, Path]], request: Request, redo: bool
) -> tuple[list[Order], set[Path]]:
    """And which of their targets are masks."""
    worker, clouds, options = request.worker, request.cloud_worker, request.options
    workers = [worker, clouds] if clouds and options.skip_clouds else [worker]
    opening = partial(_opened, workers, options, request.overwrite, redo)
    orders = [Order(source, target, opening) for source, target in pairs]
    if not (clouds and options.cloud_mask):
        is_mask = worker.pipeline.info.task == "clouds"
        return orders, {order.target for order in orders if is_mask}
    plain = replace(options, skip_clouds=False)
    opening = partial(_opened, [clouds], plain, request.overwrite, redo)
    masks = [Order(s, t.with_name(f"{t.stem}.clouds.tif"), opening) for s, t in pairs]
    both = [order for pair in zip(masks, orders, strict=True) for order in pair]
    ((name, uses),) = Counter(order.target for order in both).most_common(1)
    if uses > 1:
        raise OutputError(f"two outputs would be named {name}: rename one of their inputs")
    return both, {order.target for order in masks}


@contextmanager
def _opened(
    workers: list[Worker], options: FileOptions, overwrite: bool, redo: bool, order: Order
) -> Iterator[Job | None]:
    with (
        environment(GDAL_NUM_THREADS="ALL_CPUS", GDAL_CACHEMAX=32 << 20),
        open_scene(order.source, options.bands) as scene,
    ):
        key, target = job_key(scene, workers, options), order.target
        if target.exists() and not redo:
            before = recorded_key(target)
            if before == key:
                discard_parts(target)
            if before == key or (before is None and not overwrite):
                yield None
                return
            if not overwrite:
                raise OutputError(
                    f"{target} was made from another input, model or settings: ask to overwrite "
                    "it (--overwrite)"
                )
        yield Job(scene, target, workers, options, key)


def _raise_for(failed: list[Order], total: int, folder: Path) -> None:
    for order in failed:
        _log.warning("%s", order.error)
    names = list(dict.fromkeys(str(Path(order.source).relative_to(folder)) for order in failed))
    named = ", ".join(names[:_NAMED_FAILURES]) + ", ..." * (len(names) > _NAMED_FAILURES)
    raise InputError(f"{len(names)} of {total} files failed ({named}); the rest are done")


def _cloud_cover(path: Path) -> float:
    """From the file, since some of its blocks may come from an earlier run."""
    cloud = clear = 0
    with environment(GDAL_CACHEMAX=32 << 20), open_raster(path) as raster:
        rows = max(256, _COVER_PIXELS // raster.width // 256 * 256)
        for top in range(0, raster.height, rows):
            mask = raster.read(
                1, window=Window(0, top, raster.width, min(rows, raster.height - top))
            )
            cloud += int(np.count_nonzero(mask == CLOUD))
            clear += int(np.count_nonzero(mask == CLEAR))
    return float(cloud / (cloud + clear)) if cloud else 0.0
