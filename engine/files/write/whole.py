"""WebP and BMP, which Pillow encodes from one picture in memory."""

import io
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from rs_engine.errors import OutputError
from rs_engine.files.metadata.description import Description
from rs_engine.files.write.contract import Part, PhotoFormat, Picture


class _Whole(PhotoFormat):
    longest_side = 16_383
    least_size = 1

    def encode(self, picture: Picture, full_size: int) -> list[bytes]:
        pixels = self._with_alpha(picture) if self._has_alpha else self._colours(picture)
        return [pixels.tobytes()]

    @property
    def _has_alpha(self) -> bool:
        return self.keeps_gaps and self.description.may_have_gaps

    def _saved(self, parts: list[list[Part]], kind: str, **options: object) -> bytes:
        height, width = self.description.size
        mode = ("L" if len(self.description.colours) == 1 else "RGB") + "A" * self._has_alpha
        image, top, file = Image.new(mode, (width, height)), 0, io.BytesIO()
        for (strip,) in parts:
            data = strip.read()
            rows = len(data) // (width * len(mode))
            image.paste(Image.frombytes(mode, (width, rows), data), (0, top))
            top += rows
        if self.description.palette:
            image.putpalette(self.description.palette.entries[:, :3].tobytes())
        image.save(file, kind, **options)
        return file.getvalue()


class WebP(_Whole):
    def assemble(self, parts: list[list[Part]], scratch: Path) -> Iterator[bytes]:
        photo = self.description.photo
        metadata = {"exif": photo.exif, "xmp": photo.whole_xmp, "icc_profile": photo.icc}
        yield self._saved(parts, "WEBP", quality=95, **metadata)


class Bmp(_Whole):
    keeps_gaps = False

    def __init__(self, description: Description, target: Path) -> None:
        super().__init__(description, target)
        if description.photo.exif or description.photo.xmp or description.photo.icc:
            raise OutputError(f"{target} cannot hold this photo's metadata: write a PNG or a JPEG")

    def assemble(self, parts: list[list[Part]], scratch: Path) -> Iterator[bytes]:
        yield self._saved(parts, "BMP")
