"""The checks that spare a job from failing, or doing harm, after the work."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rasterio.windows import Window

from rs_engine.errors import OutputError
from rs_engine.files.jobs.renderer import Block
from rs_engine.files.read.gdal import local_files
from rs_engine.files.read.scene import Scene
from rs_engine.files.write.contract import Format


def check(scene: Scene, output: Format, blocks: Sequence[Block], done: int) -> None:
    """Every check. `done` is the size of the blocks that an earlier run finished."""
    _check_inputs_are_safe(scene, output)
    _check_room(scene, output, done)
    scene.check_is_whole()
    if output.description.may_have_gaps and not output.keeps_gaps:
        _check_no_gaps(scene, output, blocks)


def _check_inputs_are_safe(scene: Scene, output: Format) -> None:
    written = [path for path in (output.target, *output.sidecar_paths) if path.exists()]
    for path in written:
        if any(path.samefile(file) for file in local_files(scene.raster)):
            raise OutputError(f"{path} is part of the input: choose another output")


def _check_room(scene: Scene, output: Format, done: int) -> None:
    """Refuses a disk that is too small even for the least that imagery compresses to."""
    description, place = output.description, output.target.absolute()
    folder = next(filter(Path.is_dir, place.parents))
    height, width = description.size
    size = height * width * len(description.bands) * description.dtype.itemsize
    least = size * (
        0.001 if description.is_classes and output.least_size < 1 else output.least_size
    )
    free, largest = shutil.disk_usage(folder).free + done, float("inf")
    with suppress(AttributeError, OSError, ValueError):  # FAT32, as on memory cards
        largest = 2 ** os.pathconf(folder, "PC_FILESIZEBITS")
    copies = output.copies_on_disk
    if (copies * least > free or least > largest) and output.least_size < 1:
        least *= max(scene.sample.footprint.mean(), 0.01)
    if copies * least > free:
        raise OutputError(
            f"{output.target} is {size / 1e9:,.1f} GB before compression and needs at least "
            f"{copies * least / 1e9:,.1f} GB, but its disk has {free / 1e9:,.1f} GB free: "
            "see --window, --output-scale and --compress"
        )
    if least > largest and copies > 1:
        raise OutputError(f"the disk of {output.target} takes no file over {largest / 1e9:.1f} GB")


def _check_no_gaps(scene: Scene, output: Format, blocks: Sequence[Block]) -> None:
    for block in blocks:
        area = scene.read(Window.from_slices(*block))
        translucent = area.alpha is not None and area.alpha.min() < 255
        if translucent or not area.footprint.all():
            raise OutputError(
                f"{output.target} cannot hold the nodata or transparency of {scene.name}: "
                "write a .tif or a .png"
            )
