"""Moves compressed tiles between TIFF files as they are. Recompressing would double the work."""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import TiffTags
from PIL.ExifTags import Base as Tag

from rs_engine.files.metadata import tiff_directories
from rs_engine.files.metadata.tiff_directories import Directory, Entry
from rs_engine.pixels import Pixels

_OVERVIEW, _MASK = 1, 4
_SOURCE, _OFFSET, _SIZE = range(3)
_LARGEST_CLASSIC = 2**32 - 2**26  # with room for the head
_GUARD = 4  # bytes on each side of a COG's tile


@dataclass(frozen=True)
class Page:
    tags: Directory
    sources: list[Path | bytes]
    tiles: Pixels  # (rows, columns, 3): the source's number, the offset in it and the size


class Level(NamedTuple):
    image: Page
    mask: Page | None


def read_levels(source: Path | bytes) -> list[Level]:
    """The full size, then its overviews."""
    images, masks = list[Page](), list[Page]()
    with _opened(source) as file:
        for tags in tiff_directories.read(file):
            offsets, sizes = (
                np.ravel(tags.pop(tag).value) for tag in (Tag.TileOffsets, Tag.TileByteCounts)
            )
            across = -(-tags[Tag.ImageWidth].value // tags[Tag.TileWidth].value)
            tiles = (
                np.stack([0 * offsets, offsets, sizes], 1).reshape(-1, across, 3).astype(np.int64)
            )
            kind = tags.pop(Tag.NewSubfileType, Entry(0, 0)).value
            (masks if kind & _MASK else images).append(Page(tags, [source], tiles))
    return [Level(image, masks[i] if masks else None) for i, image in enumerate(images)]


def joined(blocks: Sequence[Sequence[Level]]) -> Level:
    """Rows of blocks that are whole tiles, but for the last row and column."""

    def join(pages: list[list[Page]]) -> Page:
        width = sum(page.tags[Tag.ImageWidth].value for page in pages[0])
        height = sum(row[0].tags[Tag.ImageLength].value for row in pages)
        size: Directory = {
            Tag.ImageWidth: Entry(TiffTags.LONG, width),
            Tag.ImageLength: Entry(TiffTags.LONG, height),
        }
        rows = (
            np.hstack(
                [page.tiles + np.array([y * len(row) + x, 0, 0]) for x, page in enumerate(row)]
            )
            for y, row in enumerate(pages)
        )
        sources = [page.sources[0] for row in pages for page in row]
        return Page({**pages[0][0].tags, **size}, sources, np.vstack(list(rows)))

    masks = [[level.mask for level in row if level.mask] for row in blocks]
    return Level(
        join([[level.image for level in row] for row in blocks]), join(masks) if masks[0] else None
    )


def write_levels(levels: Sequence[Level], *, cog: bool = False) -> Iterator[bytes]:
    """Directories first, then tiles from the smallest level up, each beside its mask's.

    A cloud-optimised file adds GDAL's statement of that layout, and a guard round each tile.
    """
    guard = _GUARD * cog
    stored = [[page for page in level if page] for level in reversed(levels)]
    sizes = np.concatenate(
        [np.stack([p.tiles[..., _SIZE] for p in pages], -1).ravel() for pages in stored]
    )
    starts = np.cumsum(sizes + 2 * guard) - sizes - guard
    big = bool(starts[-1] + sizes[-1] > _LARGEST_CLASSIC)

    def head(length: int) -> bytes:
        images, masks, first = list[Directory](), list[Directory](), 0
        for number, pages in enumerate(stored):
            count = pages[0].tiles[..., 0].size * len(pages)
            for i, page in enumerate(pages):
                mine = np.s_[first + i : first + count : len(pages)]
                tags = page.tags | {
                    Tag.TileOffsets: Entry(
                        TiffTags.LONG8 if big else TiffTags.LONG,
                        tuple((starts[mine] + length).tolist()),
                    ),
                    Tag.TileByteCounts: Entry(TiffTags.LONG, tuple(sizes[mine].tolist())),
                }
                if kind := _OVERVIEW * (number < len(stored) - 1) + _MASK * i:
                    tags[Tag.NewSubfileType] = Entry(TiffTags.LONG, kind)
                (masks if i else images).insert(0, tags)
            first += count
        order = [images[0], *masks[:1], *images[1:], *masks[1:]]
        return tiff_directories.write(
            order, big=big, preamble=_statement(bool(masks)) if cog else b""
        )

    yield head(len(head(0)))
    with ExitStack() as open_file:
        current = None
        for pages in stored:
            for row, column in np.ndindex(pages[0].tiles.shape[:2]):
                for page in pages:
                    number, offset, size = page.tiles[row, column].tolist()
                    if page.sources[number] is not current:
                        open_file.close()
                        current = page.sources[number]
                        file = open_file.enter_context(_opened(current))
                    file.seek(offset)
                    tile = file.read(size)
                    if len(tile) != size:
                        raise OSError(f"the block {current!r} was cut short: delete its folder")
                    yield struct.pack("<L", size) + tile + tile[-_GUARD:] if cog else tile


def _statement(has_mask: bool) -> bytes:
    facts = [
        "LAYOUT=IFDS_BEFORE_DATA",
        "BLOCK_ORDER=ROW_MAJOR",
        "BLOCK_LEADER=SIZE_AS_UINT4",
        "BLOCK_TRAILER=LAST_4_BYTES_REPEATED",
        "KNOWN_INCOMPATIBLE_EDITION=NO",
        # The space is room for an editor to turn that NO into a YES.
        " MASK_INTERLEAVED_WITH_IMAGERY=YES\n" if has_mask else " ",
    ]
    text = "\n".join(facts)
    return f"GDAL_STRUCTURAL_METADATA_SIZE={len(text):06} bytes\n{text}".encode()


def _opened(source: Path | bytes) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
