"""Where a stream goes, and the files that it makes there."""

import os
import re
import sys
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path

from rs_engine.errors import OutputError
from rs_engine.video.address import DISCARD, Address
from rs_engine.video.containers import kind_of


@dataclass(frozen=True)
class Sink:
    """A file, an address to send to, "-" for standard output, or "null"."""

    target: str | os.PathLike[str]
    _: KW_ONLY
    codec: str | None = None  # an FFmpeg encoder, which is never replaced
    bitrate: float | None = None  # a ceiling, in Mbit/s
    bare_rtp: bool = False
    segment: float | None = None  # the seconds in each file of a recording
    overwrite: bool = False
    drop_unsupported: bool = False

    def __post_init__(self) -> None:
        if self.bitrate is not None and not self.bitrate > 0:
            raise OutputError(f"a bitrate is above 0, not {self.bitrate}")
        if self.segment is not None and not (self.path and self.segment >= 1):
            raise OutputError("segments are of a file, and at least a second long")

    def __repr__(self) -> str:
        return f"Sink({self.address!r})"  # with no password

    @cached_property
    def address(self) -> Address:
        return Address(os.fspath(self.target))

    @cached_property
    def kind(self) -> str:
        return kind_of(self.address, self.bare_rtp)

    @property
    def path(self) -> Path | None:
        return None if self.address.text == DISCARD else self.address.path

    def file(self, number: int) -> Path | None:
        """That of a segment, counted from 0, or the only one."""
        if self.path is None or not self.segment:
            return self.path
        return self.path.with_stem(f"{self.path.stem}_{number:04}")

    def existing_files(self) -> list[Path]:
        if self.path is None or not self.segment or not self.path.parent.is_dir():
            return [self.path] if self.path and self.path.exists() else []
        name = re.escape(self.path.stem) + r"_\d{4,}" + re.escape(self.path.suffix)
        return sorted(path for path in self.path.parent.iterdir() if re.fullmatch(name, path.name))

    def check(self, source: Address) -> None:
        """Refuses what can be known before the source is opened."""
        kind_of(self.address, self.bare_rtp)
        if self.address.is_pipe and sys.stdout.isatty():
            raise OutputError("standard output is a terminal: pipe it into a player or a file")
        for path in self.existing_files():
            if source.path and source.path.exists() and path.samefile(source.path):
                raise OutputError(f"{path} is the input: choose another output")
            self.check_free(path)

    def check_free(self, path: Path) -> None:
        if path.exists() and not self.overwrite:
            raise OutputError(f"{path} exists: ask to overwrite it (--overwrite)")
