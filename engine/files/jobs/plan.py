"""Plans one output: checks it before any work, and cuts it into independent blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from rs_engine.config import FileOptions
from rs_engine.errors import BackendError, InputError, OutputError
from rs_engine.files.jobs import notices, preflight
from rs_engine.files.jobs.block_store import BlockStore, discard_blocks
from rs_engine.files.jobs.blocks import Block, block_size, cache_bytes, cut
from rs_engine.files.jobs.extent import grid_for, polygons_for
from rs_engine.files.jobs.masker import Masker
from rs_engine.files.jobs.record import job_key, key_of, record, recorded_key
from rs_engine.files.jobs.renderer import Renderer
from rs_engine.files.jobs.requests import Models, OpenModel, Request
from rs_engine.files.jobs.upscaler import Upscaler
from rs_engine.files.metadata.description import Description
from rs_engine.files.metadata.georeference import Grid
from rs_engine.files.read.block_cache import block_cache
from rs_engine.files.read.scene import Scene, open_scene
from rs_engine.files.write.choice import format_for
from rs_engine.files.write.contract import Format
from rs_engine.pictures.values import ValueRange
from rs_engine.pipeline.pipeline import Pipeline
from rs_engine.pipeline.runners.host import HostRunner

_BLOCK_REVISION = 3  # raise it when a stored block would be made or coded differently


@dataclass(frozen=True)
class FilePlan:
    """All that is decided about one output before any of it is rendered."""

    request: Request
    key: str  # stands for all that decides the blocks' bytes
    grid: Grid
    output: Format
    ranges: tuple[ValueRange, ...]  # for each model
    renderer: Renderer
    store: BlockStore
    blocks: tuple[Block, ...]  # row by row
    blocks_across: int
    block_rows: int  # of a block that no edge cuts short
    to_do: tuple[int, ...]  # the numbers of the blocks that the store still lacks
    cache_bytes: int  # that GDAL needs for decoded input


@contextmanager
def plan(request: Request, models: Models) -> Iterator[FilePlan | None]:
    """The plan, or None if the output is already made. Its scene stays open in this thread."""
    options, used = request.options, [models.main]
    if models.clouds and request.is_side_mask:
        as_it_is: dict[str, Any] = {"resolution": None, "output_scale": None, "keep_means": False}
        options, used = replace(options, skip_clouds=False, **as_it_is), [models.clouds]
    elif models.clouds and options.skip_clouds:
        used.append(models.clouds)
    with block_cache(), open_scene(request.source, options) as scene:
        key = job_key(scene, used, options)
        is_made = not request.is_partial and _is_made(request, key)
        yield None if is_made else _planned(request, scene, used, options, key)


def _planned(
    request: Request, scene: Scene, models: list[OpenModel], options: FileOptions, job: str
) -> FilePlan:
    """`models` are the main one, and the cloud model if clouds are to be skipped."""
    main, *_ = pipelines = [model.pipeline for model in models]
    clip, is_mask, share = polygons_for(scene, options), main.info.task == "clouds", request.share
    grid = grid_for(scene, options, clip, main.info.scale)
    description = Description.of_picture(scene, grid, record(models[0], job), bool(clip))
    if is_mask:
        description = description.for_clouds(
            shadows=options.shadows, probability=options.probability
        )
    output = format_for(request.target, description, options)
    (rows, columns), (height, width) = block_size(scene, main, grid, output), grid.output_size
    blocks = tuple(Block(*pair) for pair in product(cut(height, rows), cut(width, columns)))

    # Backends and tiles agree only to within a level, and one picture must not mix them.
    how = [(isinstance(p.runner, HostRunner), p.runner.precision, p.largest) for p in pipelines]
    key = key_of(_BLOCK_REVISION, job, how, rows, columns)
    if share and share.key != key:
        raise BackendError(
            f"the workers disagree on how to make {request.target}, or its input has changed: "
            "give them one --backend, --precision and --tile"
        )
    ranges = share.ranges if share else tuple(_range(scene, grid, options, p) for p in pipelines)
    maker: Upscaler | Masker
    if is_mask:
        maker = _masker(scene, main, ranges[0], options)
    else:
        maker = Upscaler(
            main,
            scene.roles.order(main.info.band_names) if scene.roles.measured else [],
            ranges[0],
            description.nodata,
            options.keep_means,
            description.alpha,
            scene.opaque,
            _masker(scene, pipelines[1], ranges[1], options) if pipelines[1:] else None,
        )
    renderer, store = (
        Renderer(scene, grid, clip, maker),
        BlockStore(request.target, key, len(blocks)),
    )
    if not share and (room := output.room_before_blocks) is not None:
        if request.most_blocks is None:
            store.spool_into_draft(room)
        elif store.folder.is_dir():
            store.unspool(room)
    if share and share.blocks:  # another worker has made the checks, and others use the store
        to_do = tuple(number for number in share.blocks if not store.path(number).exists())
    else:
        done = store.done()
        copies = 2 if output.joins and not store.spool else 1
        preflight.check(renderer, output, blocks, sum(done.values()), copies)
        to_do = tuple(number for number in range(len(blocks)) if number not in done)
        store.open()
    if not share and not is_mask:
        notices.tell_of_picture(scene, options)
    if not share and (is_mask or pipelines[1:]):
        notices.tell_of_clouds(scene)
    return FilePlan(
        request,
        key,
        grid,
        output,
        ranges,
        renderer,
        store,
        blocks,
        blocks_across=-(-width // columns),
        block_rows=rows,
        to_do=to_do,
        cache_bytes=cache_bytes(scene, int(rows / grid.scale_down) + 2 * maker.margin),
    )


def _range(scene: Scene, grid: Grid, options: FileOptions, pipeline: Pipeline) -> ValueRange:
    if options.value_range:
        return ValueRange(*options.value_range)
    return (
        scene.reflectance_range if pipeline.info.takes_reflectance else scene.range_for(grid.window)
    )


def _masker(scene: Scene, pipeline: Pipeline, levels: ValueRange, options: FileOptions) -> Masker:
    info, order = pipeline.info, scene.roles.order()
    if info.band_names:
        order = scene.roles.named(info.band_names)
    elif not order or len(order) < info.bands > 3:
        raise InputError(f"the cloud model takes {info.bands} bands, and {scene.name} lacks them")
    bands = order[: info.bands if len(order) >= info.bands else 1]
    return Masker(pipeline, bands, levels, options.shadows, options.probability)


def _is_made(request: Request, key: str) -> bool:
    if request.redo or not request.target.exists():
        return False
    before = recorded_key(request.target)
    if before == key:
        discard_blocks(request.target)
        return True
    if before and not request.overwrite:
        raise OutputError(
            f"{request.target} was made from another input, model or settings: ask to overwrite "
            "it (--overwrite)"
        )
    return not request.overwrite
