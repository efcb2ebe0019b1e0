"""A tiled GeoTIFF. GDAL compresses each block and its overviews, and codes the metadata."""

import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import TiffTags
from PIL.ExifTags import Base as Tag
from rasterio.enums import Resampling
from rasterio.io import DatasetWriter, MemoryFile

from rs_engine.config import Codec
from rs_engine.errors import OutputError
from rs_engine.files.metadata import tiff_directories
from rs_engine.files.metadata.description import Description
from rs_engine.files.metadata.photo_metadata import DESCRIPTIVE_TAGS
from rs_engine.files.metadata.tiff_directories import Directory, Entry
from rs_engine.files.read.gdal import create_tiff, environment
from rs_engine.files.write.contract import Format, Picture
from rs_engine.files.write.overviews import halved
from rs_engine.files.write.tiff_pages import Level, joined, read_levels, write_levels
from rs_engine.system.libraries import cores

_TILE = 256
_LAYOUT = {"tiled": True, "blockxsize": _TILE, "blockysize": _TILE, "interleave": "pixel"}
_LARGE, _SMALLEST_OVERVIEW = 4096, 512  # pixels along the longest side
_CODECS: dict[Codec, tuple[float, dict[str, Any]]] = {
    "deflate": (0.2, {"zlevel": 1}),
    "zstd": (0.2, {"zstd_level": 1}),
    "lzw": (0.2, {}),
    "jpeg": (0.02, {"jpeg_quality": 92, "jpegtablesmode": 0}),
    "none": (1, {}),
}
_GDAL_NODATA = 42113
_IN_EVERY_LEVEL = (Tag.PhotometricInterpretation, Tag.ColorMap, Tag.ExtraSamples, _GDAL_NODATA)
_SIZES = (Tag.ImageWidth, Tag.ImageLength)


class GeoTiff(Format):
    multiple = _TILE

    def __init__(self, description: Description, target: Path, codec: Codec, cog: bool) -> None:
        self.least_size, settings = _CODECS[codec]
        self._cog, self._kept = cog, list(range(len(description.bands)))
        self._layout = _LAYOUT | settings | {"compress": codec}
        if codec == "jpeg":
            self._kept, description = description.colours, _for_lossy(description, target)
            self._layout["photometric"] = "ycbcr" if len(self._kept) == 3 else "minisblack"
        elif codec != "none":
            self._layout["predictor"] = 3 if description.dtype.kind == "f" else 2
        super().__init__(description, target)
        longest = max(description.size)
        wanted = cog or longest > _LARGE
        self._overviews = ((longest - 1) // _SMALLEST_OVERVIEW).bit_length() if wanted else 0

    def encode(self, picture: Picture, full_size: int) -> bytes:
        """With as many overviews as are whole tiles in a full block."""
        if len(self._kept) < picture.pixels.shape[2]:
            picture = Picture(picture.pixels[..., self._kept], picture.footprint)
        tiles = full_size // _TILE
        levels = [self._compressed(picture)]
        for _ in range(min(self._overviews, (tiles & -tiles).bit_length() - 1)):
            picture = halved(picture, self.description)
            levels.append(self._compressed(picture))
        return b"".join(write_levels(levels))

    def assemble(self, parts: list[list[Path]], scratch: Path) -> Iterator[bytes]:
        blocks = [[read_levels(path) for path in row] for row in parts]
        levels = [
            joined([[block[i] for block in row] for row in blocks])
            for i in range(len(blocks[0][0]))
        ]
        with environment():
            self.description.write_template(scratch / "template.tif", **self._layout)
        template = read_levels(scratch / "template.tif")[0].image.tags
        common = {tag: template[tag] for tag in _IN_EVERY_LEVEL if tag in template}
        for level in levels:
            level.image.tags.pop(Tag.ExtraSamples, None)
            level.image.tags.update(common)
        levels += self._coarser(levels[-1], self._overviews + 1 - len(levels), scratch)
        described = {tag: entry for tag, entry in template.items() if tag not in _SIZES}
        levels[0].image.tags.update(self._photo_tags() | described)
        return write_levels(levels, cog=self._cog)

    def sidecars(self, scratch: Path) -> dict[Path, Path | bytes]:
        """GDAL needs one for a CRS that GeoTIFF's keys cannot express."""
        made = scratch / "template.tif.aux.xml"
        return {self.sidecar_paths[0]: made.read_bytes()} if made.exists() else {}

    def _compressed(self, picture: Picture) -> Level:
        """In memory: on a disk, GDAL would only log a write that fails."""
        pixels, footprint, _ = picture
        height, width, count = pixels.shape
        profile = {"width": width, "height": height, "count": count, "dtype": pixels.dtype}
        with environment(GDAL_PAM_ENABLED=False), MemoryFile() as memory:
            with create_tiff(memory.name, **profile, **self._layout) as file:
                file.write(pixels.transpose(2, 0, 1))
                if self.description.has_mask:
                    file.write_mask(
                        np.ones((height, width), bool) if footprint is None else footprint
                    )
            (level,) = read_levels(bytes(memory.getbuffer()))
        return level

    def _coarser(self, level: Level, count: int, scratch: Path) -> list[Level]:
        """The overviews that span blocks are a small share of the work, and are left to GDAL."""
        if not count:
            return []
        path = scratch / "coarse.tif"
        with path.open("wb") as file:
            file.writelines(write_levels([level]))
        resampling = Resampling.nearest if self.description.classes else Resampling.average
        settings = {
            "GDAL_TIFF_OVR_BLOCKSIZE": _TILE,
            "GDAL_NUM_THREADS": cores(),
            "ZLEVEL_OVERVIEW": 1,
        }
        with environment(**settings), DatasetWriter(str(path.absolute()), "r+") as coarse:
            coarse.build_overviews([2 << i for i in range(count)], resampling)
        made = read_levels(path)[1:]
        pages = [page for level in made for page in level if page]
        if len(made) != count or not all(page.tiles[..., -1].all() for page in pages):
            raise OSError("its overviews were cut short: is the disk full?")
        return made

    def _photo_tags(self) -> Directory:
        photo = self.description.photo
        exif = next(tiff_directories.read(io.BytesIO(photo.exif)), {}) if photo.exif else {}
        tags = {tag: entry for tag, entry in exif.items() if tag in DESCRIPTIVE_TAGS}
        if photo.xmp:
            tags[Tag.XMLPacket] = Entry(TiffTags.BYTE, photo.whole_xmp)
        if photo.icc:
            tags[Tag.InterColorProfile] = Entry(TiffTags.UNDEFINED, photo.icc)
        return tags


def _for_lossy(description: Description, target: Path) -> Description:
    """A lossy codec would move pixels on and off nodata, so gaps become a mask."""
    bands = tuple(description.bands[i] for i in description.colours)
    if description.dtype != np.uint8 or description.visible != description.colours:
        raise OutputError(f"JPEG holds only 8-bit grey or RGB: choose another codec for {target}")
    return replace(description, bands=bands, nodata=None, has_mask=description.may_have_gaps)
