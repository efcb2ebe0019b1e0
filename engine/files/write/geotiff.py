"""A tiled GeoTIFF. Each block is compressed with its overviews, and GDAL codes the metadata."""

import io
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import TiffTags
from PIL.ExifTags import Base as Tag
from rasterio.io import DatasetReader
from rasterio.windows import Window

from rs_engine.config import Codec
from rs_engine.errors import OutputError
from rs_engine.files.metadata import tiff_directories
from rs_engine.files.metadata.description import Description
from rs_engine.files.metadata.photo_metadata import DESCRIPTIVE_TAGS
from rs_engine.files.metadata.tiff_directories import Directory, Entry
from rs_engine.files.read.block_cache import block_cache
from rs_engine.files.read.gdal import open_raster
from rs_engine.files.write import geotiff_tags, tiff_pages
from rs_engine.files.write.contract import Format, Part, Picture
from rs_engine.files.write.overviews import halved
from rs_engine.files.write.tiff_pages import Level, Tags
from rs_engine.files.write.tile_codecs import TILE, encode_mask_tiles, encode_tiles
from rs_engine.pixels import Pixels

_LAYOUT = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "interleave": "pixel"}
_LARGE, _SMALLEST_OVERVIEW = 4096, 512  # pixels along the longest side
_COARSE_BLOCK_BYTES = 16 << 20
_LEAST_SIZES: dict[Codec, float] = {"jpeg": 0.02, "none": 1}
_GDAL_NODATA = 42113
_IN_EVERY_LEVEL = (
    *(Tag.BitsPerSample, Tag.SamplesPerPixel, Tag.SampleFormat, Tag.ExtraSamples, _GDAL_NODATA),
    *(Tag.PhotometricInterpretation, Tag.ColorMap, Tag.YCbCrSubSampling, Tag.ReferenceBlackWhite),
    *(Tag.Compression, Tag.Predictor, Tag.PlanarConfiguration, Tag.TileWidth, Tag.TileLength),
)


class GeoTiff(Format):
    multiple = TILE

    def __init__(self, description: Description, target: Path, codec: Codec, cog: bool) -> None:
        self.least_size, self._codec = _LEAST_SIZES.get(codec, 0.2), codec
        self.room_before_blocks = None if cog else tiff_pages.HEADER_ROOM
        self._kept, self._alpha = list(range(len(description.bands))), description.alpha
        self._layout: dict[str, Any] = _LAYOUT | {"compress": codec, "sparse_ok": True}
        if codec == "jpeg":
            self._kept, description = description.colours, _for_lossy(description, target)
            self._layout["photometric"] = "ycbcr" if len(self._kept) == 3 else "minisblack"
            self._layout["jpegtablesmode"] = 0
        elif codec != "none":
            self._layout["predictor"] = 3 if description.dtype.kind == "f" else 2
        super().__init__(description, target)
        longest = max(description.size)
        wanted = cog or longest > _LARGE
        self._overviews = ((longest - 1) // _SMALLEST_OVERVIEW).bit_length() if wanted else 0

    def encode(self, picture: Picture, full_size: int) -> list[bytes]:
        """With as many overviews as are whole tiles in a full block."""
        if self._alpha is not None and self._alpha not in self._kept:
            pixels, footprint, _ = picture
            shown = pixels[..., self._alpha] != 0
            shown = shown if footprint is None else shown & footprint
            picture = Picture(pixels.take(self._kept, axis=2), shown)
        tiles = full_size // TILE
        return self._packed(picture, min(self._overviews, (tiles & -tiles).bit_length() - 1))

    def assemble(self, parts: list[list[Part]], scratch: Path) -> Iterator[bytes]:
        tags = self._tags()
        levels = self._all_levels(parts, tags, scratch / "coarse.blocks", scratch)
        return tiff_pages.cloud_optimised(levels, tags)

    def finish(self, draft: Path, parts: list[list[Part]], scratch: Path) -> None:
        tags = self._tags()
        tiff_pages.end_in_place(draft, self._all_levels(parts, tags, draft, scratch), tags)

    def sidecars(self, scratch: Path) -> dict[Path, Path | bytes]:
        """GDAL needs one for a CRS that GeoTIFF's keys cannot express."""
        return {self.sidecar_paths[0]: made} if (made := self._coded.sidecar) else {}

    def _packed(self, picture: Picture, overviews: int) -> list[bytes]:
        """Row of tiles by row, so that each is halved while it is still in the cache."""
        size, levels = picture.pixels.shape[:2], list[list[list[bytes]]]()
        for level in range(overviews + 1):
            tiles, masks, halves = list[bytes](), list[bytes](), list[Picture]()
            for top in range(0, len(picture.pixels), TILE):
                row = picture.rows(slice(top, top + TILE))
                tiles += encode_tiles(row.pixels, self._codec)
                if self.description.has_mask:
                    masks += encode_mask_tiles(row.shown)
                if level < overviews:
                    halves.append(halved(row, self.description))
            levels.append([tiles, masks] if masks else [tiles])
            picture = Picture.stacked(halves) if halves else picture
        return tiff_pages.pack_block(size, levels)

    @cached_property
    def _coded(self) -> geotiff_tags.Coded:
        return geotiff_tags.coded(self.description, self._layout)

    def _tags(self) -> Tags:
        template = self._coded.tags
        common = {tag: entry for tag, entry in template.items() if tag in _IN_EVERY_LEVEL}
        return Tags(self._photo_tags() | template, common)

    def _all_levels(
        self, parts: list[list[Part]], tags: Tags, more: Path, scratch: Path
    ) -> list[Level]:
        """With the overviews that span blocks, a small share of the work, appended to `more`."""
        levels, description = tiff_pages.levels_of(parts), self.description
        depth = len(description.bands) * description.dtype.itemsize
        steps = max(1, (_COARSE_BLOCK_BYTES // depth // TILE**2).bit_length() // 2)
        while left := self._overviews + 1 - len(levels):
            scratch.mkdir(exist_ok=True)
            with (coarse := scratch / "coarse.tif").open("wb") as file:
                file.writelines(tiff_pages.cloud_optimised(levels[-1:], Tags(tags.overview, {})))
            blocks, side = list[list[Part]](), TILE << steps
            with block_cache(), open_raster(coarse) as raster, more.open("ab") as file:
                for top in range(0, raster.height, side):
                    blocks.append([])
                    for x in range(0, raster.width, side):
                        window = Window(x, top, side, side).crop(*raster.shape)
                        pixels = np.ascontiguousarray(raster.read(window=window).transpose(1, 2, 0))
                        picture = Picture(pixels, self._footprint(raster, window, pixels))
                        block = self._packed(halved(picture, description), min(left, steps) - 1)
                        blocks[-1].append(Part(more, file.tell(), file.write(b"".join(block))))
            levels += tiff_pages.levels_of(blocks)
        return levels

    def _footprint(self, raster: DatasetReader, window: Window, pixels: Pixels) -> Pixels | None:
        if self.description.has_mask:
            return np.asarray(raster.read_masks(1, window=window) != 0)
        return None if (alpha := self.description.alpha) is None else pixels[..., alpha] != 0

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
