"""Labelled cloud masks: which belongs to which image, and what its values mean."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from rs_engine.errors import InputError, reported_as
from rs_engine.files.read.gdal import open_raster
from rs_engine.files.read.listing import images_in
from rs_engine.pictures.clouds import CLOUD, SHADOW
from rs_engine.pixels import Pixels


@dataclass(frozen=True)
class MaskFiles:
    """The files that label one image."""

    clouds: Path
    shadows: Path | None = None

    def read(self, size: tuple[int, int], window: Window | None = None) -> tuple[Pixels, Pixels]:
        """CLEAR, CLOUD or SHADOW for each pixel, and where there is any label."""
        cloud, labelled = read_labels(self.clouds, size, window)
        labels = cloud * np.uint8(CLOUD)
        if self.shadows:
            labels[read_labels(self.shadows, size, window)[0] & ~cloud] = SHADOW
        return labels, labelled


def labelled_images(folder: Path) -> dict[Path, MaskFiles]:
    """Each file in images/, with those of its name, in any format, in masks/ and any shadows/."""
    images, masks, shadows = (folder / name for name in ("images", "masks", "shadows"))
    if not (images.is_dir() and masks.is_dir()):
        raise InputError(f"for clouds, {folder} must hold the folders images/ and masks/")
    names = images_in(images)
    if not names:
        raise InputError(f"{images} holds no images")

    def namesakes(labels: Path) -> list[Path]:
        by_name = {name.with_suffix(""): labels / name for name in images_in(labels)}
        for name in names:
            if name.with_suffix("") not in by_name:
                raise InputError(f"{images / name} has no mask of the same name in {labels}")
        return [by_name[name.with_suffix("")] for name in names]

    found = [namesakes(labels) for labels in (masks, shadows) if labels.is_dir()]
    return {images / name: MaskFiles(*files) for name, *files in zip(names, *found, strict=True)}


def read_labels(
    path: Path, size: tuple[int, int], window: Window | None = None
) -> tuple[Pixels, Pixels]:
    """Where there is cloud, and where there is any label. `size` is the image's."""
    with open_raster(path) as raster, reported_as(InputError, f"cannot read {path}"):
        if raster.shape != size:
            raise InputError(f"{path} is not the size of its image, {size[1]} x {size[0]}")
        values = raster.read(1, window=window)
        # GIS tools often declare 0 as nodata, only so that clear sky draws as transparent.
        labelled = (values != (raster.nodata or np.nan)) & (values == values)
    found = set(np.unique(values[labelled]).tolist())
    if not (found <= {0, 1} or found <= {0, 255}):
        listed = ", ".join(f"{value:g}" for value in sorted(found)[:8])
        raise InputError(
            f"{path} holds the values {listed}: a mask has 0 for clear, either 1 or 255 for "
            "cloud, and no other value but its declared nodata"
        )
    return labelled & (values != 0), labelled
