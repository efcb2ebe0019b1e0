"""Satellite products, whose many files are one scene: Sentinel-2 and Landsat Collection 2."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import TypeAlias
from xml.etree.ElementTree import Element, SubElement, tostring

from rasterio.io import DatasetReader

from rs_engine.errors import InputError
from rs_engine.pictures.bands import names_classes

_log = logging.getLogger(__name__)

Opener: TypeAlias = Callable[[str], AbstractContextManager[DatasetReader]]

_LANDSAT_FILE = re.compile(
    r"(L[COTE]0\d_L[12][A-Z]{2}_\d{6}_\d{8}_\d{8}_02_\w\w)_(\w+)\.TIFF?", re.I
)
_LANDSAT_BAND = re.compile(r"(?:S[RT]_)?B(\d+)(?:_VCID_\d)?")
_OLI = "coastal blue green red nir swir16 swir22 pan cirrus lwir11 lwir12"
_TM = "blue green red nir swir16 lwir swir22 pan"
_LEVEL_2_SCALING = {"SR_B": (2.75e-5, -0.2), "ST_B": (0.00341802, 149.0)}  # fixed for Collection 2
_SENTINEL_BAND = re.compile(r"B\d+A?|SCL")


@dataclass(frozen=True)
class _Layer:
    """One band of a stack, and where it comes from."""

    source: str
    number: int
    shape: tuple[int, int]
    name: str
    tags: dict[str, str] = field(default_factory=dict)
    scaling: tuple[float, float] = (1, 0)


def is_product(path: Path) -> bool:
    """A folder or archive that is one scene."""
    is_sentinel = path.suffix.upper() == ".SAFE" or fnmatch(path.name.upper(), "S2?_*.ZIP")
    return is_sentinel or path.suffix == ".zarr" or bool(landsat_files(path))


def landsat_files(folder: Path) -> dict[str, Path]:
    """By band, if the folder holds the files of one scene, and no other TIFF or folder."""
    if not os.path.isdir(folder):  # noqa: PTH112, as Path's raises for a name that is too long
        return {}
    found, scenes = {}, set()
    for path in folder.iterdir():
        if name := _LANDSAT_FILE.fullmatch(path.name):
            found[name[2].upper()] = path
            scenes.add(name[1])
        elif path.name[0] != "." and (path.suffix.lower() in (".tif", ".tiff") or path.is_dir()):
            return {}
    return found if len(scenes) == 1 and sum(map(_is_spectral, found)) > 1 else {}


def landsat_stack(folder: Path, open_part: Opener) -> str:
    """A VRT of the spectral bands in order, then the flags."""
    files, layers = landsat_files(folder), []
    is_oli = next(iter(files.values())).name[3] in "89"
    common = dict(enumerate((_OLI if is_oli else _TM).split(), 1))
    numbers = {name: int(band[1]) for name in files if (band := _LANDSAT_BAND.fullmatch(name))}
    names = sorted((n for n in numbers if common.get(numbers[n]) != "pan"), key=numbers.__getitem__)
    names += sorted(name for name in files if names_classes(name) and name != "ST_QA")
    if others := sorted(files.keys() - set(names)):
        _log.warning("%s: %s are left out; give their files alone", folder, ", ".join(others))
    for name in names:
        source = str(files[name].absolute())
        with open_part(source) as part:
            tags = {"common_name": common[numbers[name]]} if numbers.get(name) in common else {}
            scaling = _LEVEL_2_SCALING.get(name[:4], (1, 0))
            layers.append(_Layer(source, 1, part.shape, name, part.tags(1) | tags, scaling))
        if part.shape != layers[0].shape:
            raise InputError(f"{source} is not the size of the other bands: give it alone")
    with open_part(layers[0].source) as first:
        return _stack(first, layers)


def sentinel_stack(subdatasets: Sequence[str], open_part: Opener) -> str:
    """A VRT of the 10 m bands, then the 20 m ones and the scene classification, on one grid."""
    layers = []
    for source in subdatasets:
        with open_part(source) as part:
            for number, name in enumerate(part.descriptions, 1):
                if _SENTINEL_BAND.fullmatch(name.split(",")[0]):
                    layers.append(_Layer(source, number, part.shape, name, part.tags(number)))
    with open_part(subdatasets[0]) as first:
        return _stack(first, layers)


def _is_spectral(name: str) -> bool:
    return bool(_LANDSAT_BAND.fullmatch(name))


def _stack(grid: DatasetReader, layers: Sequence[_Layer]) -> str:
    root = _dataset(grid.shape)
    SubElement(root, "SRS").text = grid.crs.to_wkt() if grid.crs else ""
    SubElement(root, "GeoTransform").text = ",".join(map(repr, grid.transform.to_gdal()))
    _add_tags(root, grid.tags())
    for layer in layers:
        band = _add_band(root)
        if layer.shape == grid.shape or names_classes(layer.name):
            _add_source(band, layer.source, layer.number, layer.shape, grid.shape)
        else:
            # Through a VRT that declares nodata, or the gaps would darken the ground beside them.
            smooth = _add_source(band, _wrapped(layer), 1, layer.shape, grid.shape)
            smooth.tag, smooth.attrib["resampling"] = "SimpleSource", "cubic"
            # Then the gaps are drawn over that, since interpolation moves their edges.
            gaps = _add_source(band, _wrapped(layer, "0:0,1:1"), 1, layer.shape, grid.shape)
            SubElement(gaps, "NODATA").text = "1"
        SubElement(band, "Description").text = layer.name
        SubElement(band, "Scale").text, SubElement(band, "Offset").text = map(repr, layer.scaling)
        _add_tags(band, layer.tags)
    return tostring(root, "unicode")


def _dataset(shape: tuple[int, int]) -> Element:
    return Element("VRTDataset", rasterXSize=str(shape[1]), rasterYSize=str(shape[0]))


def _wrapped(layer: _Layer, table: str | None = None) -> str:
    """A VRT of one layer, through any look-up table."""
    root = _dataset(layer.shape)
    source = _add_source(_add_band(root), layer.source, layer.number, layer.shape, layer.shape)
    if table:
        SubElement(source, "LUT").text = table
    return tostring(root, "unicode")


def _add_band(root: Element) -> Element:
    band = SubElement(root, "VRTRasterBand", dataType="UInt16")
    SubElement(band, "NoDataValue").text = "0"
    return band


def _add_source(
    band: Element, name: str, number: int, shape: tuple[int, int], onto: tuple[int, int]
) -> Element:
    source = SubElement(band, "ComplexSource")
    SubElement(source, "SourceFilename").text = name
    SubElement(source, "SourceBand").text = str(number)
    for rectangle, (height, width) in (("SrcRect", shape), ("DstRect", onto)):
        SubElement(source, rectangle, xOff="0", yOff="0", xSize=str(width), ySize=str(height))
    return source


def _add_tags(parent: Element, tags: dict[str, str]) -> None:
    metadata = SubElement(parent, "Metadata")
    for key, value in tags.items():
        SubElement(metadata, "MDI", key=key).text = value
