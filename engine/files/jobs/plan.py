"""Plans one output: checks it before any work, and cuts it into independent blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product

from rs_engine.config import FileOptions
from rs_engine.errors import BackendError, OutputError
from rs_engine.files.jobs import preflight
from rs_engine.files.jobs.block_store import BlockStore, discard_blocks
from rs_engine.files.jobs.blocks import block_size, cache_bytes, cut
from rs_engine.files.jobs.record import job_key, key_of, record, recorded_key
from rs_engine.files.jobs.renderer import Block, Renderer
from rs_engine.files.jobs.requests import Models, OpenModel, Request
from rs_engine.files.metadata.description import Description
from rs_engine.files.metadata.georeference import Grid
from rs_engine.files.read.block_cache import block_cache
from rs_engine.files.read.gdal import environment
from rs_engine.files.read.scene import Scene, open_scene
from rs_engine.files.write.choice import format_for
from rs_engine.files.write.contract import Format
from rs_engine.pictures.values import ValueRange
from rs_engine.pipeline.frames import region_of, size_of
from rs_engine.pipeline.runners.host import HostRunner
from rs_engine.system.libraries import cores


@dataclass(frozen=True)
class FilePlan:
    """All that is decided about one output before any of it is rendered."""

    request: Request
    key: str  # stands for all that decides the blocks' bytes
    grid: Grid
    output: Format
    value_range: ValueRange
    renderer: Renderer
    store: BlockStore
    blocks: tuple[Block, ...]  # row by row
    blocks_across: int
    block_rows: int  # in input pixels, of a block that no edge cuts short
    to_do: tuple[int, ...]  # the numbers of the blocks that the store still lacks
    cache_bytes: int  # that GDAL needs for decoded input


@contextmanager
def plan(request: Request, models: Models) -> Iterator[FilePlan | None]:
    """The plan, or None if the output is already made. Its scene stays open in this thread."""
    options, used = request.options, [models.main]
    if models.clouds and request.is_side_mask:
        options, used = replace(options, skip_clouds=False), [models.clouds]
    elif models.clouds and options.skip_clouds:
        used.append(models.clouds)
    with (
        environment(GDAL_NUM_THREADS=cores()),
        block_cache(),
        open_scene(request.source, options.bands) as scene,
    ):
        key = job_key(scene, used, options)
        is_made = not request.is_partial and _is_made(request, key)
        yield None if is_made else _planned(request, scene, used, options, key)


def _planned(
    request: Request, scene: Scene, models: list[OpenModel], options: FileOptions, job: str
) -> FilePlan:
    """`models` are the main one, and the cloud model if clouds are to be skipped."""
    main, *clouds = pipelines = [model.pipeline for model in models]
    down, across = region = region_of(options.window, scene.height, scene.width, scene.name)
    height, width = size_of(region, 1)
    grid = Grid(across.start, down.start, width, height, main.info.scale)
    describe = Description.of_cloud_mask if main.info.task == "clouds" else Description.of_picture
    description = describe(scene, grid, record(models[0], job))
    output = format_for(request.target, description, options)
    rows, columns = block_size(scene, main, grid, output)
    blocks = tuple(Block(*pair) for pair in product(cut(down, rows), cut(across, columns)))

    # Backends and tiles agree only to within a level, and one picture must not mix them.
    how = [(isinstance(p.runner, HostRunner), p.runner.precision, p.largest) for p in pipelines]
    key, share = key_of(job, how, rows, columns), request.share
    if share and share.key != key:
        raise BackendError(
            f"the workers disagree on how to make {request.target}, or its input has changed: "
            "give them one --backend, --precision and --tile"
        )
    store = BlockStore(request.target, key)
    if share and share.blocks:  # another worker has made the checks, and others use the store
        to_do = tuple(number for number in share.blocks if not store.path(number).exists())
    else:
        done = store.done()
        preflight.check(scene, output, blocks, sum(done.values()))
        to_do = tuple(number for number in range(len(blocks)) if number not in done)
        store.open()
    stated = ValueRange(*options.value_range) if options.value_range else None
    value_range = share.value_range if share else stated or scene.value_range
    renderer = Renderer(scene, main, clouds[0] if clouds else None, description, value_range)
    return FilePlan(
        request,
        key,
        grid,
        output,
        value_range,
        renderer,
        store,
        blocks,
        blocks_across=-(-width // columns),
        block_rows=rows,
        to_do=to_do,
        cache_bytes=cache_bytes(scene, rows + 2 * renderer.margin),
    )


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
