"""Tells the user, before the work, how a scene's bands will be treated and what cannot be kept."""

import logging

import numpy as np

from rs_engine.config import FileOptions
from rs_engine.files.read.classes import MOST_LABELS
from rs_engine.files.read.scene import Scene

_log = logging.getLogger(__name__)

_LEAST_CLOUD_SIDE = 64
_FEW_VALUES, _LEAST_JUDGED = MOST_LABELS // 2, 256


def tell_of_picture(scene: Scene, options: FileOptions) -> None:
    if scene.is_expanded:
        _log.warning(
            "%s has a palette, and is upscaled as a picture: see --class-bands", scene.name
        )
    elif scene.roles.classes:
        _log.warning(
            "%s: %s taken for flags or classes%s, and repeated exactly",
            *(
                scene.name,
                _listed(scene, scene.roles.classes),
                " of a palette" * bool(scene.palette),
            ),
        )
    if options.class_bands is None and (doubtful := _with_few_values(scene)):
        _log.warning(
            "%s: %s upscaled, with only a few values: if those are classes, give --class-bands",
            *(scene.name, _listed(scene, doubtful)),
        )


def tell_of_clouds(scene: Scene) -> None:
    if min(scene.height, scene.width) < _LEAST_CLOUD_SIDE:
        _log.warning(
            "%s is %d x %d, too small to judge clouds in: give at least %d px a side",
            *(scene.name, scene.width, scene.height, _LEAST_CLOUD_SIDE),
        )


def _with_few_values(scene: Scene) -> tuple[int, ...]:
    colours = scene.visible if scene.roles.are_colours or scene.is_expanded else []
    found = []
    for place in set(scene.roles.measured) - set(colours):
        sample = scene.sample.bands([place])
        values = sample.pixels[0, sample.footprint[0]]
        some = np.unique(values[:: max(1, values.size // 4096) | 1])
        if values.size >= _LEAST_JUDGED and 1 < len(some) <= _FEW_VALUES and not (some % 1).any():
            found.append(place)
    return tuple(found)


def _listed(scene: Scene, places: tuple[int, ...]) -> str:
    names = scene.raster.descriptions
    numbers = (scene.bands[place] for place in places)
    listed = ", ".join(f"{n} ({names[n - 1]})" if names[n - 1] else str(n) for n in numbers)
    return f"band {listed} is" if len(places) == 1 else f"bands {listed} are"
