"""Sharp pictures to score against, and the small inputs that go with them."""

from pathlib import Path

import numpy as np
from rasterio.windows import Window

from rs_engine.errors import InputError
from rs_engine.files.read.listing import images_in
from rs_engine.files.read.scene import open_scene
from rs_engine.pixels import Pixels

_LARGEST_TRUTH = 1024  # larger pictures give their centre
_SMALLEST_TRUTH = 24
_MOST_PICTURES = 256


def pictures_in(folder: Path) -> list[Path]:
    """A folder's images, spread evenly over it if they are too many; or the one file given."""
    if folder.is_file():
        return [folder]
    names = images_in(folder)
    if not names:
        raise InputError(f"{folder} holds no images")
    return [folder / name for name in names[:: -(-len(names) // _MOST_PICTURES)]]


def read_truth(path: Path, scale: int) -> Pixels:
    """8-bit grey or RGB, cut to a multiple of `scale`."""
    with open_scene(path) as scene:
        sizes = np.array([scene.height, scene.width])
        if sizes.min() < _SMALLEST_TRUTH:
            raise InputError(f"{path} is too small to score")
        height, width = np.minimum(sizes, _LARGEST_TRUTH) // scale * scale
        top, left = np.maximum(0, sizes - _LARGEST_TRUTH) // 2
        pixels, valid = scene.read_bytes(Window(left, top, width, height))
    if not valid.all():
        raise InputError(f"{path} has nodata, which cannot be scored")
    return np.ascontiguousarray(pixels[..., : len(scene.visible)])
