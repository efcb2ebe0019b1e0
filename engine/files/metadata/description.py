"""All that an output holds beside its pixels."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp

from rs_engine.files.metadata.georeference import Grid, georeference_on
from rs_engine.files.metadata.photo_metadata import PhotoMetadata, photo_metadata_on
from rs_engine.files.read.bands import COLOURS
from rs_engine.files.read.gdal import create_tiff
from rs_engine.files.read.scene import Scene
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
    is_classes: bool = False

    @classmethod
    def of_picture(cls, scene: Scene, grid: Grid, record: str) -> "Description":
        raster, numbers = scene.raster, list(scene.bands)
        if scene.alpha is not None:
            in_order = numbers == sorted(numbers)
            numbers.insert(
                sum(n < scene.alpha for n in numbers) if in_order else len(numbers), scene.alpha
            )
        facts = list(
            zip(raster.descriptions, raster.scales, raster.offsets, raster.units, strict=True)
        )
        bands = tuple(Band(scene.meanings[n], *facts[n - 1], _tags(scene, n)) for n in numbers)
        photo = photo_metadata_on(grid, scene)
        return cls(
            grid.output_size,
            scene.dtype,
            bands,
            [numbers.index(scene.bands[i]) for i in scene.visible],
            scene.nodata,
            scene.has_mask,
            georeference_on(grid, raster),
            _tags(scene, 0),
            photo if numbers == list(raster.indexes) else photo.without_colours(),
            record,
        )

    @classmethod
    def of_cloud_mask(cls, scene: Scene, grid: Grid, record: str) -> "Description":
        picture = cls.of_picture(scene, grid, record)
        return replace(
            picture,
            dtype=np.dtype(np.uint8),
            bands=(Band(ColorInterp.gray, "0 clear, 1 cloud"),),
            visible=[0],
            nodata=NO_DATA,
            has_mask=False,
            photo=picture.photo.without_colours(),
            is_classes=True,
        )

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
        options = {"photometric": "rgb" if is_rgb else "minisblack"} | options | self.georeference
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
