"""A file or a folder in, a file or a folder out: which outputs to make, and which are made."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from rs_engine.config import Codec, FileOptions
from rs_engine.errors import InputError, OutputError
from rs_engine.files.jobs.requests import Outcome, Request
from rs_engine.files.read.listing import WRITABLE_SUFFIXES, images_in, is_product
from rs_engine.files.write.choice import MASK_SUFFIXES, TIFF_SUFFIXES
from rs_engine.graph.info import Task

_log = logging.getLogger(__name__)

_NAMED_FAILURES = 5


@dataclass
class Report:
    """What a call to `process` did."""

    written: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)  # outputs that already existed
    pixels: int = 0  # of input
    cloud_cover: dict[Path, float] = field(default_factory=dict)  # of each mask's valid pixels


def process(
    source: str,
    target: Path,
    options: FileOptions,
    overwrite: bool,
    tasks: Sequence[Task],
    carry_out: Callable[[list[Request]], list[Outcome]],
) -> Report:
    """Has `carry_out` make each output. `tasks` are the main model's and any cloud model's."""
    _check_options(options, tasks)
    path = Path(source)
    is_folder = path.is_dir() and not is_product(path) and path.suffix != ".zarr"
    if target.exists() and path.exists() and target.samefile(path):
        raise OutputError(f"{target} is the input: choose another output")
    if target.exists() and target.is_dir() != is_folder:
        raise OutputError(f"{source} and {target} must be both files or both folders")
    if not is_folder and target.exists() and not overwrite:
        raise OutputError(f"{target} exists: ask to overwrite it (--overwrite)")
    pairs = _pairs_in(path, target, options, tasks[0]) if is_folder else [(source, target)]
    # Under --overwrite, this is how a run tells its own outputs from those it is to replace.
    unfinished = target / ".unfinished" if is_folder and overwrite else None
    redo = overwrite and not (unfinished and unfinished.exists())
    requests = _with_masks([Request(*pair, options, overwrite, redo) for pair in pairs])
    if unfinished:
        target.mkdir(parents=True, exist_ok=True)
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
    )


def _check_options(options: FileOptions, tasks: Sequence[Task]) -> None:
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


def _pairs_in(
    source: Path, target: Path, options: FileOptions, task: Task
) -> list[tuple[str, Path]]:
    if source.resolve().is_relative_to(target.resolve()):
        raise OutputError(f"{target} holds the input, which could be overwritten: choose another")
    names = images_in(source, leave_out=target.resolve())
    if not names:
        raise InputError(f"{source} holds no images")
    kept: tuple[str, ...] = WRITABLE_SUFFIXES
    if options.cog or options.compress:
        kept = TIFF_SUFFIXES
    elif task == "clouds":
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
