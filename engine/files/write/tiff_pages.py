"""Compressed tiles, which move from blocks into a TIFF as they are."""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import TiffTags
from PIL.ExifTags import Base as Tag

from rs_engine.files.metadata import tiff_directories
from rs_engine.files.metadata.tiff_directories import Directory, Entry
from rs_engine.files.write.contract import Part
from rs_engine.files.write.tile_codecs import TILE
from rs_engine.pixels import Pixels

HEADER_ROOM = 16  # a BigTIFF's
_OVERVIEW, _MASK = 1, 4
_SOURCE, _OFFSET, _SIZE = range(3)
_LARGEST_CLASSIC = 2**32 - 2**26  # with room for the directories
_GUARD = 4  # bytes on each side of a COG's tile
_BLOCK_HEAD = struct.Struct("<5L")  # height, width, levels, pages in a level, and tiles in all
_MASK_TAGS = {
    Tag.BitsPerSample: 1,
    Tag.SamplesPerPixel: 1,
    Tag.PlanarConfiguration: 1,
    Tag.Compression: 8,
    Tag.PhotometricInterpretation: 4,  # deflate; a transparency mask
    Tag.TileWidth: TILE,
    Tag.TileLength: TILE,
}


@dataclass(frozen=True)
class Level:
    """The full size or an overview: an image, and any mask."""

    size: tuple[int, int]  # height and width
    sources: list[Path]
    tiles: Pixels  # (rows, columns, image and mask, 3): the source's number, the offset, the size


class Tags(NamedTuple):
    """Of a file's images, but for their sizes and the places of their tiles."""

    full: Directory
    overview: Directory


def pack_block(size: tuple[int, int], levels: Sequence[Sequence[list[bytes]]]) -> list[bytes]:
    """From the tiles of each level's image and any mask: an index, and then the tiles."""
    tiles = [tile for pages in levels for both in zip(*pages, strict=True) for tile in both]
    head = _BLOCK_HEAD.pack(*size, len(levels), len(levels[0]), len(tiles))
    return [head, np.array([len(tile) for tile in tiles], "<u4").tobytes(), *tiles]


def levels_of(blocks: Sequence[Sequence[Part]]) -> list[Level]:
    """From rows of blocks that are whole tiles, but for the last row and column."""
    numbers = {path: i for i, path in enumerate({p.path: 0 for row in blocks for p in row})}
    indexes = [[_index(part, numbers[part.path]) for part in row] for row in blocks]
    return [
        Level(
            (sum(row[0][i].size[0] for row in indexes), sum(b[i].size[1] for b in indexes[0])),
            list(numbers),
            np.vstack([np.hstack([block[i].tiles for block in row]) for row in indexes]),
        )
        for i in range(len(indexes[0][0]))
    ]


def _index(part: Part, source: int) -> list[Level]:
    height, width, count, pages, total = _BLOCK_HEAD.unpack(part.read(_BLOCK_HEAD.size))
    head = part.read(_BLOCK_HEAD.size + 4 * total)
    sizes = np.frombuffer(head, "<u4", total, _BLOCK_HEAD.size).astype(np.int64)
    if len(head) + sizes.sum() != part.size:
        raise OSError(f"the block {part.path} was cut short: delete its folder")
    offsets = part.start + len(head) + np.cumsum(sizes) - sizes
    left, levels = np.column_stack([np.full(total, source), offsets, sizes]), []
    for _ in range(count):
        shape = -(-height // TILE), -(-width // TILE), pages
        mine, left = np.split(left, [np.prod(shape)])
        levels.append(Level((height, width), [], mine.reshape(*shape, 3)))
        height, width = -(-height // 2), -(-width // 2)
    return levels


def end_in_place(path: Path, levels: Sequence[Level], tags: Tags) -> None:
    """Makes a TIFF of a file that holds all the tiles, by adding directories and a header."""
    with path.open("rb+") as file:
        end = file.seek(0, os.SEEK_END)
        end = file.seek(end + end % 2)
        offsets = [level.tiles[..., _OFFSET] for level in levels]
        big = end > _LARGEST_CLASSIC
        coded = tiff_directories.write(_directories(levels, offsets, tags, big), big=big, at=end)
        file.write(coded)
        file.seek(0)
        file.write(coded[: HEADER_ROOM if big else HEADER_ROOM // 2].ljust(HEADER_ROOM, b"\0"))


def cloud_optimised(levels: Sequence[Level], tags: Tags) -> Iterator[bytes]:
    """Directories first, then tiles from the smallest level up, each beside its mask's.

    GDAL's statement of that layout comes before them, and there is a guard round each tile.
    """
    starts, end = list[Pixels](), 0
    for level in reversed(levels):
        spans = level.tiles[..., _SIZE] + 2 * _GUARD
        starts.insert(0, end + np.cumsum(spans).reshape(spans.shape) - spans + _GUARD)
        end += int(spans.sum())
    big, statement = end > _LARGEST_CLASSIC, _statement(levels[0].tiles.shape[2] > 1)

    def head(length: int) -> bytes:
        directories = _directories(levels, [length + each for each in starts], tags, big)
        return tiff_directories.write(directories, big=big, preamble=statement)

    yield head(len(head(0)))
    with ExitStack() as open_file:
        current = None
        for level in reversed(levels):
            for row in level.tiles:
                for number, offset, size in row.reshape(-1, 3).tolist():
                    if level.sources[number] is not current:
                        open_file.close()
                        current = level.sources[number]
                        file = open_file.enter_context(current.open("rb"))
                    file.seek(offset)
                    tile = file.read(size)
                    yield b"".join([struct.pack("<L", size), tile, tile[-_GUARD:]])


def _directories(
    levels: Sequence[Level], offsets: Sequence[Pixels], tags: Tags, big: bool
) -> list[Directory]:
    """In GDAL's order: the image, its mask, the overviews, and their masks."""
    of_masks: Directory = {tag: Entry(TiffTags.SHORT, value) for tag, value in _MASK_TAGS.items()}

    def directory(number: int, page: int) -> Directory:
        (height, width), tiles = levels[number].size, levels[number].tiles
        places = tuple(offsets[number][..., page].ravel().tolist())
        own: Directory = {
            Tag.ImageWidth: Entry(TiffTags.LONG, width),
            Tag.ImageLength: Entry(TiffTags.LONG, height),
            Tag.TileOffsets: Entry(TiffTags.LONG8 if big else TiffTags.LONG, places),
            Tag.TileByteCounts: Entry(
                TiffTags.LONG, tuple(tiles[..., page, _SIZE].ravel().tolist())
            ),
        }
        if kind := _OVERVIEW * (number > 0) + _MASK * page:
            own[Tag.NewSubfileType] = Entry(TiffTags.LONG, kind)
        return (of_masks if page else tags.overview if number else tags.full) | own

    pages, overviews = range(levels[0].tiles.shape[2]), range(1, len(levels))
    order = [*((0, page) for page in pages), *((n, page) for page in pages for n in overviews)]
    return [directory(*each) for each in order]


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
