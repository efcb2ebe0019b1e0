"""What a job asks of an output format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rasterio.shutil import copy

from rs_engine.errors import OutputError
from rs_engine.files.metadata.description import Description
from rs_engine.files.read.gdal import environment
from rs_engine.pixels import Pixels

OWN_SIDECARS = (".aux.xml", ".ovr", ".msk")  # each follows a file's whole name


class Picture(NamedTuple):
    """One block of the output."""

    pixels: Pixels  # in the description's dtype and bands
    footprint: Pixels | None  # (H, W), or None if nothing is missing
    corner: tuple[int, int] = (0, 0)  # its first row and column in the output

    @classmethod
    def stacked(cls, parts: Sequence["Picture"]) -> "Picture":
        is_whole = all(part.footprint is None for part in parts)
        footprint = None if is_whole else np.vstack([part.shown for part in parts])
        return cls(np.vstack([part.pixels for part in parts]), footprint)

    @property
    def shown(self) -> Pixels:
        """The footprint, even if nothing is missing."""
        return np.ones(self.pixels.shape[:2], bool) if self.footprint is None else self.footprint

    def rows(self, part: slice) -> "Picture":
        footprint = None if self.footprint is None else self.footprint[part]
        return Picture(
            self.pixels[part], None if footprint is None or footprint.all() else footprint
        )


class Part(NamedTuple):
    """Where an encoded block lies."""

    path: Path
    start: int
    size: int

    def read(self, most: int | None = None) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.start)
            return file.read(min(self.size, most or self.size))


class Format(ABC):
    """Making one raises OutputError if it cannot hold what is described."""

    keeps_gaps = True
    keeps_segments = False  # a JPEG's own, beside its EXIF, XMP and profile
    in_strips = False  # whether a block must span the whole width
    multiple = 1  # of a block's sides, in output pixels
    least_size: float  # as a share of the raw pixels: what imagery might compress to at best
    joins = True  # whether its blocks become one file
    room_before_blocks: int | None = None  # if the file is its blocks in order, and then an ending

    def __init__(self, description: Description, target: Path) -> None:
        self.description, self.target = description, target

    @abstractmethod
    def encode(self, picture: Picture, full_size: int) -> list[bytes]:
        """A block, in pieces that follow one another. Safe among threads.

        `full_size` is the height of a block that no edge cuts short.
        """

    @abstractmethod
    def assemble(self, parts: list[list[Part]], scratch: Path) -> Iterator[bytes]:
        """The file, from rows of encoded blocks."""

    def finish(self, draft: Path, parts: list[list[Part]], scratch: Path) -> None:
        """In place of `assemble`, if it has `room_before_blocks`: ends a draft that holds them.

        It makes the folder `scratch` if it needs it.
        """
        raise NotImplementedError

    @abstractmethod
    def sidecars(self, scratch: Path) -> dict[Path, Path | bytes]:
        """The files that go beside it, to write or to move. Asked for after it is assembled."""

    @property
    def sidecar_paths(self) -> list[Path]:
        """All that would describe a file of this name, and so go stale when it is replaced."""
        return [self.target.with_name(self.target.name + end) for end in OWN_SIDECARS]


class PhotoFormat(Format):
    """Grey or RGB in strips, with any georeference in sidecars."""

    in_strips = True
    longest_side = 65_500
    dtypes: tuple[type, ...] = (np.uint8,)

    def __init__(self, description: Description, target: Path) -> None:
        super().__init__(description, target)
        (height, width), bands = description.size, len(description.colours)
        if bands not in (1, 3) or description.dtype not in self.dtypes:
            raise OutputError(
                f"{target} cannot hold {bands} bands of {description.dtype}: write a .tif"
            )
        if max(height, width) > self.longest_side:
            raise OutputError(f"{target} cannot hold {width} x {height} pixels: write a .tif")
        self._order = description.visible

    def sidecars(self, scratch: Path) -> dict[Path, Path | bytes]:
        if not self.description.georeference:
            return {}
        alpha = [] if self.description.alpha is None else [self.description.alpha]
        bands = tuple(self.description.bands[i] for i in self._order + alpha)
        with environment():
            replace(self.description, bands=bands).write_template(scratch / "template.tif")
            # A PNG has no place for any of it, so GDAL writes it all beside the copy.
            copy(scratch.absolute() / "template.tif", scratch.absolute() / "copy.png", driver="PNG")
        made: dict[Path, Path | bytes] = {
            self.sidecar_paths[0]: (scratch / "copy.png.aux.xml").read_bytes()
        }
        if transform := self.description.georeference.get("transform"):
            # GDAL's own world files keep ten decimals, too few for centimetres in degrees.
            a, b, x, d, e, y = transform[:6]
            terms = a, d, b, e, x + (a + b) / 2, y + (d + e) / 2
            made[self.sidecar_paths[-1]] = "".join(f"{term!r}\n" for term in terms).encode()
        return made

    @property
    def sidecar_paths(self) -> list[Path]:
        kind = self.target.suffix.lower()
        return [*super().sidecar_paths, self.target.with_suffix(f".{kind[1]}{kind[-1]}w")]

    def _colours(self, picture: Picture) -> Pixels:
        as_they_are = self._order == list(range(picture.pixels.shape[2]))
        return picture.pixels if as_they_are else picture.pixels.take(self._order, axis=2)

    def _with_alpha(self, picture: Picture) -> Pixels:
        """The scene's own, or its footprint."""
        pixels = picture.pixels
        if [*self._order, self.description.alpha] == list(range(pixels.shape[2])):
            return pixels
        if self.description.alpha is not None:
            alpha = pixels[..., self.description.alpha]
        else:
            alpha = picture.shown * pixels.dtype.type(np.iinfo(pixels.dtype).max)
        return np.dstack([self._colours(picture), alpha])
