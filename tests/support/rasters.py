"""Small rasters to test with."""

import numpy as np
import rasterio
from rasterio import Affine

NORTH_UP = Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)
UTM = {"crs": "EPSG:32633", "transform": NORTH_UP}


def write(path, frame, **options):
    """In UTM, unless it is told another place."""
    height, width, count = frame.shape
    options = options if {"crs", "rpcs", "transform"} & options.keys() else UTM | options
    with rasterio.open(
        path, "w", width=width, height=height, count=count, dtype=frame.dtype, **options
    ) as file:
        file.write(frame.transpose(2, 0, 1))
    return path


def upscaled(engine, source, name="out.tif", **options):
    engine.process(source, source.with_name(name), overwrite=True, **options)
    return rasterio.open(source.with_name(name))


def pixels(dataset, **options):
    return dataset.read(**options).transpose(1, 2, 0)


def upscaled_pixels(engine, source, name="out.tif", **options):
    with upscaled(engine, source, name, **options) as result:
        return pixels(result)


def by_four(mask):
    return np.asarray(mask).repeat(4, -1).repeat(4, -2)


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
