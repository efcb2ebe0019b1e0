"""Tells bands of flags and classes from measurements, and a palette of classes from a picture's."""

from dataclasses import dataclass
from pathlib import PurePath
from xml.etree.ElementTree import fromstring, tostring

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader, MemoryFile
from rasterio.shutil import copy

from rs_engine.pictures.bands import names_classes
from rs_engine.pixels import Pixels

MOST_LABELS = 32  # entries of a palette, in a picture that is a label mask
_CLASS_TAGS = {"flag_values", "flag_masks", "flag_meanings"}  # of the CF conventions
_LOSSY_DRIVERS = ("JPEG", "WEBP")
_PLAIN_DRIVERS = ("GTiff", "PNG", *_LOSSY_DRIVERS)  # whose category tables lie in a sidecar


@dataclass(frozen=True)
class Palette:
    entries: Pixels  # (N, 4): red, green, blue and alpha

    @classmethod
    def of(cls, raster: DatasetReader, band: int) -> "Palette | None":
        if raster.colorinterp[band - 1] == ColorInterp.palette:
            return cls(np.array(list(raster.colormap(band).values()), np.uint8))
        dtype = np.dtype(raster.dtypes[band - 1])
        if raster.get_tag_item("MINISWHITE", "IMAGE_STRUCTURE") and dtype in (np.uint8, np.uint16):
            # GDAL gives such a file a palette only if nothing else is said of its band.
            ramp = np.linspace(255, 0, np.iinfo(dtype).max + 1).round().astype(np.uint8)
            return cls(np.column_stack([ramp, ramp, ramp, np.full_like(ramp, 255)]))
        return None

    @property
    def is_grey(self) -> bool:
        return bool((self.entries[:, :3] == self.entries[:, :1]).all())

    @property
    def is_ramp(self) -> bool:
        """Whether it only says that the values are shades of grey, from black or from white."""
        ramp = np.linspace(0, 255, len(self.entries))
        is_even = any(np.abs(self.entries[:, 0] - way).max() < 2 for way in (ramp, ramp[::-1]))
        return self.is_grey and is_even and len(ramp) > 2

    @property
    def colours(self) -> Pixels:
        """(N, 1) or (N, 3). A 16-bit ramp keeps its depth, which the entries lack."""
        if self.is_ramp and len(self.entries) > 256:
            levels = np.arange(len(self.entries), dtype=np.uint16)[:, None]
            return levels[::-1] if self.entries[0, 0] else levels
        return self.entries[:, : 1 if self.is_grey else 3]

    def holds_classes(self, sample: Pixels, is_georeferenced: bool) -> bool:
        if self.is_ramp:
            return False
        return is_georeferenced or len(np.unique(sample)) <= MOST_LABELS


def category_tables(raster: DatasetReader) -> dict[int, str]:
    """By band: the names and attributes of its classes, in GDAL's XML."""
    if raster.driver in _PLAIN_DRIVERS and len(raster.files) <= 1:
        return {}
    # rasterio reads neither, but a VRT copy states both.
    with MemoryFile(ext="vrt") as memory:
        copy(raster, memory.name, driver="VRT")
        bands = fromstring(memory.read().decode(errors="replace")).findall("VRTRasterBand")
    kinds = ("CategoryNames", "GDALRasterAttributeTable[@tableType='thematic']")
    tables = (
        "".join(tostring(table, "unicode") for kind in kinds for table in band.findall(kind))
        for band in bands
    )
    return {number: table for number, table in enumerate(tables, 1) if table}


def is_named_for_classes(raster: DatasetReader, band: int, file_name: str) -> bool:
    """By its own name or tags or, if it is the only band, by its file's name."""
    tags = raster.tags(band)
    if _CLASS_TAGS & tags.keys() or tags.get("LAYER_TYPE") == "thematic":
        return True
    if names_classes(raster.descriptions[band - 1] or tags.get("NETCDF_VARNAME")):
        return True
    stem = PurePath(file_name).stem
    return raster.count == 1 and raster.driver not in _LOSSY_DRIVERS and names_classes(stem)


def is_coverage(values: Pixels) -> bool:
    """True alpha is mostly opaque where it is not empty. Near infrared tagged as alpha is not."""
    present = values[values != 0]
    if not present.size or np.mean(present == present.max()) >= 0.25:
        return True
    # A wide feather is mostly neither, but it runs from empty to fully opaque.
    opaque = present == (1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max)
    return bool(opaque.mean() >= 0.1 and present.size <= 0.95 * values.size)
