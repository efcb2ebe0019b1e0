"""A file or a folder in, a file or a folder out: which outputs to make, and which are made."""

import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from rs_engine.config import Codec, FileOptions
from rs_engine.errors import InputError, OutputError
from rs_engine.files.jobs.block_store import claimed
from rs_engine.files.jobs.requests import Outcome, Request
from rs_engine.files.metadata.jpeg_segments import bits_of
from rs_engine.files.read.listing import JPEG_SUFFIXES, WRITABLE_SUFFIXES, listing
from rs_engine.files.read.products import is_product, landsat_files
from rs_engine.files.read.urls import public_name
from rs_engine.files.write.choice import MASK_SUFFIXES, TIFF_SUFFIXES
from rs_engine.graph.info import ModelInfo, Task

_log = logging.getLogger(__name__)

_NAMED_FAILURES = 5


@dataclass
class Report:
    """What a call to `process` did."""

    written: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)  # outputs that already existed
    pixels: int = 0  # of input
    cloud_cover: dict[Path, float] = field(default_factory=dict)  # of each mask's valid pixels
    ignored: list[Path] = field(default_factory=list)  # a folder's files that are not images


def process(
    source: str,
    target: Path,
    options: FileOptions,
    overwrite: bool,
    models: Sequence[ModelInfo],
    carry_out: Callable[[list[Request]], list[Outcome]],
) -> Report:
    """Has `carry_out` make each output. `models` are the main one and any cloud model."""
    _check_options(options, models)
    path = Path(source)
    # A Landsat folder's files can also be upscaled one by one, into a folder.
    is_one_file = target.suffix.lower() in (*WRITABLE_SUFFIXES, ".vrt")
    is_scene = is_product(path) and (is_one_file or not landsat_files(path))
    is_folder = os.path.isdir(path) and not is_scene  # noqa: PTH112
    if target.exists() and os.path.exists(path) and target.samefile(path):  # noqa: PTH110
        raise OutputError(f"{target} is the input: choose another output")
    if target.exists() and target.is_dir() != is_folder:
        raise OutputError(f"{public_name(source)} and {target} must be both files or both folders")
    if not is_folder and target.exists() and not overwrite:
        raise OutputError(f"{target} exists: ask to overwrite it (--overwrite)")
    pairs, ignored = [(source, target)], list[Path]()
    if is_folder:
        pairs, ignored = _pairs_in(path, target, options, models[0].task)
    # Under --overwrite, this is how a run tells its own outputs from those it is to replace.
    unfinished = target / ".unfinished" if is_folder and overwrite else None
    redo = overwrite and not (unfinished and unfinished.exists())
    requests = _with_masks([Request(*pair, options, overwrite, redo) for pair in pairs])
    with claimed(target, is_folder):
        if unfinished:
            unfinished.touch()
        outcomes = carry_out(requests)
    failed = [outcome for outcome in outcomes if outcome.error]
    if unfinished and not any(isinstance(outcome.error, OutputError) for outcome in failed):
        unfinished.unlink(missing_ok=True)
    if failed and not is_folder:
        raise failed[-1].error or AssertionError
    if failed:
        _raise_for(failed, len(pairs), path)
    return Report(
        [each.request.target for each in outcomes if each.written],
        [each.request.target for each in outcomes if not each.written],
        sum(each.pixels for each in outcomes if not each.request.is_side_mask),
        {
            each.request.target: each.cloud_cover
            for each in outcomes
            if each.cloud_cover is not None
        },
        ignored,
    )


def _check_options(options: FileOptions, models: Sequence[ModelInfo]) -> None:
    tasks = [model.task for model in models]
    if (box := options.bounds) is not None and not (
        len(box) == 4 and box[0] < box[2] and box[1] < box[3]
    ):
        raise InputError("bounds are west, south, east and north, in that order")
    if options.bounds_crs and options.bounds is None:
        raise InputError("--bounds-crs goes with --bounds")
    if options.resolution is not None and options.output_scale is not None:
        raise InputError("--resolution and --output-scale each set the pixel size: give one")
    if options.clip is not None and not Path(options.clip).is_file():
        raise InputError(f"{options.clip} does not exist")
    if options.compress not in (None, *get_args(Codec)):
        raise InputError(f"the codec is one of {', '.join(get_args(Codec))}")
    if options.value_range is not None:
        ends = options.value_range
        if len(ends) != 2 or not 0 < ends[1] - ends[0] < math.inf:
            raise InputError("a range is the value of black, then the higher one of white")
    if options.wants_clouds and tasks[0] == "clouds":
        raise InputError("--skip-clouds and --cloud-mask go with an upscaler")
    if options.wants_clouds and tasks[1] != "clouds":
        raise InputError(f"{Path(options.cloud_model).name} is not a cloud model")
    if (options.shadows or options.probability) and not (
        options.cloud_mask or tasks[0] == "clouds"
    ):
        raise InputError("--shadows and --probability go with a cloud model, or with --cloud-mask")
    if options.shadows and models[-1].output_bands < 2:
        raise InputError("this cloud model has no output for shadows: leave out --shadows")


def _pairs_in(
    source: Path, target: Path, options: FileOptions, task: Task
) -> tuple[list[tuple[str, Path]], list[Path]]:
    """Each input with its output, and the files that are ignored."""
    if source.resolve().is_relative_to(target.resolve()):
        raise OutputError(f"{target} holds the input, which could be overwritten: choose another")
    names, ignored = listing(source, leave_out=target.resolve())
    if not names:
        raise InputError(f"{source} holds no images")
    kept: tuple[str, ...] = WRITABLE_SUFFIXES
    if (
        options.cog
        or options.compress
        or options.clip
        or (options.probability and task == "clouds")
    ):
        kept = TIFF_SUFFIXES
    elif task == "clouds":
        kept = MASK_SUFFIXES
    renamed = [name.with_name(_output_name(source / name, kept)) for name in names]
    uses = Counter(str(name).lower() for name in renamed)
    pairs = [
        # a.jp2 beside a.tif becomes a.jp2.tif.
        (
            str(source / old),
            target / (f"{old}.tif" if new != old and uses[str(new).lower()] > 1 else new),
        )
        for old, new in zip(names, renamed, strict=True)
    ]
    return pairs, [source / name for name in ignored]


def _output_name(path: Path, kept: Sequence[str]) -> str:
    """Its own, if that format can be written and can hold it."""
    suffix = path.suffix.lower()
    if suffix in JPEG_SUFFIXES and suffix in kept:
        with suppress(OSError), path.open("rb") as file:
            suffix = suffix if bits_of(file) == 8 else ""
    return path.name if suffix in kept else f"{path.stem}.tif"


def _with_masks(requests: list[Request]) -> list[Request]:
    """Each after the request for its cloud mask, if those are wanted."""
    if not requests[0].options.cloud_mask:
        return requests
    both = []
    for request in requests:
        mask = request.target.with_name(f"{request.target.stem}.clouds.tif")
        both += [replace(request, target=mask, is_side_mask=True), request]
    ((name, uses),) = Counter(request.target for request in both).most_common(1)
    if uses > 1:
        raise OutputError(f"two outputs would be named {name}: rename one of their inputs")
    return both


def _raise_for(failed: list[Outcome], total: int, folder: Path) -> None:
    for outcome in failed:
        _log.warning("%s", outcome.error)
    sources = (Path(outcome.request.source).relative_to(folder) for outcome in failed)
    names = list(dict.fromkeys(map(str, sources)))
    named = ", ".join(names[:_NAMED_FAILURES]) + ", ..." * (len(names) > _NAMED_FAILURES)
    raise InputError(f"{len(names)} of {total} files failed ({named}); the rest are done")
