"""TIFF directories, for GeoTIFF pages and EXIF alike. Pillow codes them; this keeps their types."""

import struct
from collections.abc import Container, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from PIL import ExifTags, TiffTags
from PIL.TiffImagePlugin import ImageFileDirectory_v2

_POINTERS = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo, ExifTags.IFD.Interop)
_HEADERS = {False: b"II\x2a\0\0\0\0\0", True: b"II\x2b\0\x08\0\0\0" + bytes(8)}
_DEEPEST = 2  # Interop lies in Exif


class Entry(NamedTuple):
    kind: int
    value: Any  # a Directory, for a tag that points at one

    def as_bytes(self) -> bytes:
        parts = self.value if isinstance(self.value, tuple) else (self.value,)
        return b"".join(x.encode("latin-1") if isinstance(x, str) else x for x in parts)


Directory: TypeAlias = dict[int, Entry]


def read(file: BinaryIO, only: Container[int] | None = None) -> Iterator[Directory]:
    """The chain of pages, as far as it is asked for. `only` spares decoding their other tags."""
    header = file.read(16)
    big, prefix = 43 in header[2:4], header[:2]
    # Pillow knows a BigTIFF by its third byte, which holds only in little-endian ones.
    model = _HEADERS[big]

    def load(offset: int, group: int | None, depth: int) -> tuple[Directory, int]:
        coded = ImageFileDirectory_v2(model, prefix, group)
        file.seek(offset)
        coded.load(file)
        wanted = (tag for tag in coded if depth or only is None or tag in only)
        found = {tag: Entry(coded.tagtype[tag], coded[tag]) for tag in wanted}
        for tag in found.keys() & _POINTERS:
            pointer = found.pop(tag).value
            if depth < _DEEPEST and isinstance(pointer, int) and pointer:
                found[tag] = Entry(TiffTags.LONG, load(pointer, tag, depth + 1)[0])
        return found, coded.next

    order = "<" if prefix == b"II" else ">"
    (offset,) = struct.unpack_from(order + ("8xQ" if big else "4xL"), header)
    while offset:
        page, offset = load(offset, None, 0)
        yield page


def write(pages: Sequence[Directory], *, big: bool, preamble: bytes = b"", at: int = 0) -> bytes:
    """A header, then directories that are right `at` that place in a file.

    The length does not depend on the values of their numbers.
    """
    pointer, entry_bytes = struct.Struct("<Q" if big else "<L"), 20 if big else 12
    data = bytearray(_HEADERS[big] + preamble + bytes(len(preamble) % 2))

    def append(directory: Directory, group: int | None) -> int:
        """A directory comes before those that it points at, as readers of the head expect."""
        start, children = len(data), dict[int, int]()

        def coded() -> bytes:
            result = ImageFileDirectory_v2(_HEADERS[big], group=group)
            for tag, entry in directory.items():
                result.tagtype[tag] = entry.kind
                if isinstance(entry.value, dict):
                    result[tag] = at + children.get(tag, 0)
                else:
                    result[tag] = entry.as_bytes() if entry.kind == TiffTags.ASCII else entry.value
            return result.tobytes(at + start)

        data.extend(coded())
        end = len(data)
        for tag, entry in directory.items():
            if isinstance(entry.value, dict):
                children[tag] = append(entry.value, tag)
        if children:
            data[start:end] = coded()
        return start

    link = len(_HEADERS[big]) - pointer.size
    for page in pages:
        start = append(page, None)
        pointer.pack_into(data, link, at + start)
        link = start + (8 if big else 2) + len(page) * entry_bytes
    return bytes(data)
