"""All that an output holds beside its pixels."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, fromstring, parse

import numpy as np
from rasterio.enums import ColorInterp

from rs_engine.files.metadata.georeference import Grid, georeference_on
from rs_engine.files.metadata.photo_metadata import PhotoMetadata, photo_metadata_on
from rs_engine.files.read.classes import Palette
from rs_engine.files.read.gdal import create_tiff
from rs_engine.files.read.scene import COLOURS, Scene
from rs_engine.pictures.clouds import NO_DATA
from rs_engine.pixels import DType

RECORD_KEY = "RS_ENGINE"
# They no longer hold, or belong to the input's own layout, or travel as real EXIF.
_STALE_TAG = re.compile(
    r"STATISTICS_|EXIF_|OVR_RESAMPLING|OVERVIEW_RESAMPLING|NODATA_VALUES|TIFFTAG_M..SAMPLEVALUE"
)
_STALE_DOMAIN = re.compile(
    r"IMAGE_STRUCTURE|(DERIVED_)?SUBDATASETS|RPC|GEOLOCATION|EXIF|COLOR_PROFILE|rio_|xml:|json:"
)

Tags = dict[str | None, dict[str, str]]
"""By domain."""


@dataclass(frozen=True)
class Band:
    meaning: ColorInterp
    description: str | None = None
    scale: float = 1
    offset: float = 0
    unit: str | None = None
    tags: Tags = field(default_factory=dict)
    is_classes: bool = False
    categories: str = ""  # their names and attributes, in GDAL's XML


@dataclass(frozen=True)
class Description:
    size: tuple[int, int]  # height and width
    dtype: DType
    bands: tuple[Band, ...]
    visible: list[int]  # the places of grey, or of red, green and blue in that order
    nodata: float | None
    has_mask: bool  # one for all bands, apart from alpha and nodata
    georeference: dict[str, Any]
    tags: Tags
    photo: PhotoMetadata
    record: str  # what made it
    palette: Palette | None = None  # of the first band
    is_cloud_mask: bool = False

    @classmethod
    def of_picture(cls, scene: Scene, grid: Grid, record: str, is_clipped: bool) -> "Description":
        raster, numbers = scene.raster, list(scene.bands)
        facts = list(
            zip(raster.descriptions, raster.scales, raster.offsets, raster.units, strict=True)
        )
        has_palette = scene.palette and not scene.is_expanded and len(numbers) == 1

        def band(number: int, meaning: ColorInterp, is_classes: bool = False) -> Band:
            if meaning == ColorInterp.palette and not has_palette:
                meaning = ColorInterp.undefined  # a TIFF has one only for a lone band
            categories = scene.categories.get(number, "") * is_classes
            return Band(meaning, *facts[number - 1], _tags(scene, number), is_classes, categories)

        bands = [
            band(number, scene.meanings[i], i in scene.roles.classes)
            for i, number in enumerate(numbers)
        ]
        place = len(bands)
        if scene.alpha is not None:
            if numbers == sorted(numbers):
                place = sum(number <= scene.alpha for number in numbers)
            numbers.insert(place, scene.alpha)
            bands.insert(place, band(scene.alpha, ColorInterp.alpha))
        photo = photo_metadata_on(grid, scene)
        keeps_colours = scene.is_expanded or numbers == list(raster.indexes)
        return cls(
            grid.output_size,
            scene.dtype,
            tuple(bands),
            [i + (i >= place) for i in scene.visible],
            scene.nodata,
            scene.has_mask or (is_clipped and scene.nodata is None and scene.alpha is None),
            georeference_on(grid, scene.location),
            _tags(scene, 0),
            photo if keeps_colours else photo.without_colours(),
            record,
            scene.palette if has_palette else None,
        )

    def for_clouds(self, *, shadows: bool, probability: bool) -> "Description":
        """Of the cloud mask that goes with this picture."""
        legend = "0 clear, 1 cloud" + ", 2 shadow" * shadows
        bands = [Band(ColorInterp.gray, legend, is_classes=True)]
        if probability:
            bands = [Band(ColorInterp.gray, "probability of cloud")]
            bands += [Band(ColorInterp.undefined, "probability of cloud shadow")] * shadows
        return replace(
            self,
            dtype=np.dtype(np.float32 if probability else np.uint8),
            bands=tuple(bands),
            visible=[0],
            nodata=np.nan if probability else NO_DATA,
            has_mask=False,
            photo=replace(self.photo.without_colours(), segments=()),
            palette=None,
            is_cloud_mask=True,
        )

    @property
    def classes(self) -> list[int]:
        """The places of the bands whose values must never be mixed."""
        return [i for i, band in enumerate(self.bands) if band.is_classes]

    @property
    def alpha(self) -> int | None:
        """Its place among the bands."""
        return next((i for i, b in enumerate(self.bands) if b.meaning == ColorInterp.alpha), None)

    @property
    def may_have_gaps(self) -> bool:
        return self.has_mask or self.alpha is not None or self.nodata is not None

    @property
    def colours(self) -> list[int]:
        """The places of the other bands."""
        return [i for i in range(len(self.bands)) if i != self.alpha]

    def write_template(self, path: Path, **options: Any) -> None:
        """A TIFF of one pixel, in which GDAL has coded all this, and any sidecars it needed."""
        meanings = [band.meaning for band in self.bands]
        is_rgb = tuple(meanings[:3]) == COLOURS
        kind = "palette" if self.palette else "rgb" if is_rgb else "minisblack"
        options = {"photometric": kind} | options | self.georeference
        size = {"width": 1, "height": 1, "count": len(self.bands)}
        with create_tiff(
            str(path.absolute()), dtype=self.dtype, nodata=self.nodata, **size, **options
        ) as file:
            file.colorinterp = meanings
            file.descriptions = [band.description for band in self.bands]
            file.scales = [band.scale for band in self.bands]
            file.offsets = [band.offset for band in self.bands]
            file.units = [band.unit or "" for band in self.bands]
            for number, tags in enumerate([self.tags, *(band.tags for band in self.bands)]):
                for domain, items in tags.items():
                    file.update_tags(number, domain, **items)
            file.update_tags(**{RECORD_KEY: self.record})
            if self.palette:
                file.write_colormap(1, dict(enumerate(map(tuple, self.palette.entries.tolist()))))
        if any(band.categories for band in self.bands):
            self._write_categories(path.with_name(f"{path.name}.aux.xml"))

    def _write_categories(self, sidecar: Path) -> None:
        """Where GDAL keeps them for a TIFF, since rasterio cannot set them."""
        root = parse(sidecar).getroot() if sidecar.exists() else Element("PAMDataset")
        for number, band in enumerate(self.bands, 1):
            tables = fromstring(f"<all>{band.categories}</all>")
            SubElement(root, "PAMRasterBand", band=str(number)).extend(tables)
        ElementTree(root).write(sidecar, "utf-8")


def _tags(scene: Scene, band: int) -> Tags:
    raster = scene.raster
    domains = [name for name in raster.tag_namespaces(band) if not _STALE_DOMAIN.match(name)]
    return {
        domain: {
            # rasterio takes these two for its own arguments.
            f"{key}_" if key in ("bidx", "ns") else key: value
            for key, value in raster.tags(band, domain).items()
            if not _STALE_TAG.match(key)
        }
        for domain in (None, *domains)
    }
