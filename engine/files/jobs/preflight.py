"""The checks that spare a job from failing, or doing harm, after the work."""

import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rs_engine.errors import OutputError
from rs_engine.files.jobs.blocks import Block
from rs_engine.files.jobs.renderer import Renderer
from rs_engine.files.read.scene import Scene
from rs_engine.files.write.contract import Format

_log = logging.getLogger(__name__)


def check(
    renderer: Renderer, output: Format, blocks: Sequence[Block], done: int, copies: int
) -> None:
    """Every check. `done` is the size of the blocks that an earlier run finished.

    `copies` of the output lie on the disk at the end, if its blocks are joined.
    """
    scene = renderer.scene
    _check_inputs_are_safe(scene, output)
    _check_room(scene, output, done, copies)
    scene.check_is_whole()
    if output.description.may_have_gaps and not output.keeps_gaps:
        _check_no_gaps(renderer, output, blocks)
    if (segments := output.description.photo.segments) and not output.keeps_segments:
        names = ", ".join(dict.fromkeys(f"APP{segment.marker & 15}" for segment in segments))
        _log.warning(
            "%s cannot hold the segments %s of %s: a .jpg can", output.target, names, scene.name
        )


def _check_inputs_are_safe(scene: Scene, output: Format) -> None:
    written = [path for path in (output.target, *output.sidecar_paths) if os.path.exists(path)]  # noqa: PTH110
    for path in written:
        if any(path.samefile(file) for file in scene.files):
            raise OutputError(f"{path} is part of the input: choose another output")


def _check_room(scene: Scene, output: Format, done: int, copies: int) -> None:
    """Refuses a disk that is too small even for the least that imagery compresses to."""
    description, place = output.description, output.target.absolute()
    folder = next(filter(Path.is_dir, place.parents))
    height, width = description.size
    size = height * width * len(description.bands) * description.dtype.itemsize
    is_flat = description.classes == description.colours and output.least_size < 1
    least = size * (0.001 if is_flat else output.least_size)
    free, largest = shutil.disk_usage(folder).free + done, float("inf")
    with suppress(AttributeError, OSError, ValueError):  # FAT32, as on memory cards
        largest = 2 ** os.pathconf(folder, "PC_FILESIZEBITS")
    if (copies * least > free or least > largest) and output.least_size < 1:
        least *= max(scene.sample.footprint.mean(), 0.01)
    if copies * least > free:
        raise OutputError(
            f"{output.target} is {_in_units(size)} before compression and needs at least "
            f"{_in_units(copies * least)}, but its disk has {_in_units(free)} free: "
            "see --window, --output-scale and --compress"
        )
    if least > largest and output.joins:
        raise OutputError(f"the disk of {output.target} takes no file over {_in_units(largest)}")


def _in_units(size: float) -> str:
    power = min(4, (len(str(int(size))) - 1) // 3)
    return f"{size / 1000**power:,.{power > 0:d}f} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def _check_no_gaps(renderer: Renderer, output: Format, blocks: Sequence[Block]) -> None:
    for block in blocks:
        patch = renderer.read(block)
        area = patch.area[patch.keep]
        translucent = area.alpha is not None and area.alpha.min() < 255
        if translucent or patch.inside is not None or not area.footprint.all():
            raise OutputError(
                f"{output.target} cannot hold the nodata or transparency of {renderer.scene.name}: "
                "write a .tif or a .png"
            )
