"""A VRT over the blocks themselves, each a GeoTIFF that knows its place. Nothing is merged."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

from PIL.ExifTags import Base as Tag
from rasterio import Affine
from rasterio.shutil import copy

from rs_engine.config import Codec
from rs_engine.files.metadata import tiff_directories
from rs_engine.files.metadata.description import Description
from rs_engine.files.read.gdal import environment
from rs_engine.files.write.contract import Part, Picture
from rs_engine.files.write.geotiff import GeoTiff

_BLOCK_NAME = re.compile(r"\d+_\d+\.tif")


class Mosaic(GeoTiff):
    joins = False

    def __init__(self, description: Description, target: Path, codec: Codec) -> None:
        super().__init__(description, target, codec, cog=False)
        self.room_before_blocks = None
        self._given = description
        self._folder = target.with_name(f"{target.name}.blocks")
        self._blocks: dict[Path, Path | bytes] = {}

    def encode(self, picture: Picture, full_size: int) -> list[bytes]:
        place = self._given.georeference
        if "transform" in place:
            moved = place["transform"] * Affine.translation(*picture.corner[::-1])
            place = {"crs": place.get("crs"), "transform": moved}
        else:
            place = {}  # control points and RPCs are the whole picture's
        own = replace(self._given, size=picture.pixels.shape[:2], georeference=place)
        block = GeoTiff(own, self.target, self._codec, cog=True)
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "part")
            part = Part(path, 0, path.write_bytes(b"".join(block.encode(picture, full_size))))
            return list(block.assemble([[part]], Path(scratch)))

    def assemble(self, parts: list[list[Part]], scratch: Path) -> Iterator[bytes]:
        with environment():
            self.description.write_template(scratch / "template.tif")
            copy(scratch.absolute() / "template.tif", scratch.absolute() / "a.vrt", driver="VRT")
        root, (height, width) = fromstring((scratch / "a.vrt").read_bytes()), self.description.size
        root.attrib |= {"rasterXSize": str(width), "rasterYSize": str(height)}
        bands = {band.attrib["band"]: band for band in root.findall("VRTRasterBand")}
        for band in bands.values():
            band[:] = [child for child in band if not child.tag.endswith("Source")]
            band.attrib |= {"blockXSize": str(self.multiple), "blockYSize": str(self.multiple)}
        if self.description.has_mask:
            bands["mask,1"] = SubElement(
                SubElement(root, "MaskBand"), "VRTRasterBand", dataType="Byte"
            )
        with parts[0][0].path.open("rb") as file:
            first = next(tiff_directories.read(file))
        down, across = first[Tag.ImageLength].value, first[Tag.ImageWidth].value
        for y, row in enumerate(parts):
            for x, part in enumerate(row):
                path, top, left = self._folder / f"{y}_{x}.tif", y * down, x * across
                self._blocks[path] = part.path
                window = (left, top, min(across, width - left), min(down, height - top))
                for number, band in bands.items():
                    _add_source(band, f"{self._folder.name}/{path.name}", number, window)
        yield tostring(root, "utf-8")

    def sidecars(self, scratch: Path) -> dict[Path, Path | bytes]:
        return self._blocks

    @property
    def sidecar_paths(self) -> list[Path]:
        blocks = [path for path in self._folder.glob("*") if _BLOCK_NAME.fullmatch(path.name)]
        return [*super().sidecar_paths, *blocks]


def _add_source(band: Element, file: str, number: str, window: tuple[int, int, int, int]) -> None:
    left, top, width, height = map(str, window)
    source = SubElement(band, "SimpleSource")
    SubElement(source, "SourceFilename", relativeToVRT="1").text = file
    SubElement(source, "SourceBand").text = number
    SubElement(source, "SrcRect", xOff="0", yOff="0", xSize=width, ySize=height)
    SubElement(source, "DstRect", xOff=left, yOff=top, xSize=width, ySize=height)
