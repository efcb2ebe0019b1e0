"""Telemetry that goes beside a file: a DJI clip's .SRT, and tracks that no muxer can describe."""

import logging
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from rs_engine.system.atomic import atomic_path
from rs_engine.video.sink import Sink
from rs_engine.video.source import Source

_log = logging.getLogger(__name__)


class Sidecars:
    """A track's packets go end to end in a .bin file, with a row for each in a .csv file."""

    def __init__(self, sink: Sink, source: Source, tracks: list[int]) -> None:
        self._is_live, self._files = not source.is_file, dict[int, tuple[IO[Any], IO[Any]]]()
        clip = source.address.path if source.is_file else None
        beside = [clip.with_suffix(suffix) for suffix in (".SRT", ".srt")] if clip else []
        self.subtitles = next((path for path in beside if path.is_file()), None)
        self._copy: Path | None = None
        self._paths: dict[int, list[Path]] = {}
        if sink.path is None:
            return
        if self.subtitles:
            copy = sink.path.with_suffix(self.subtitles.suffix)
            if not (copy.exists() and copy.read_bytes() == self.subtitles.read_bytes()):
                sink.check_free(copy)
                self._copy = copy
        for track in tracks:
            names = [f"{sink.path.name}.track{track + 1}{suffix}" for suffix in (".bin", ".csv")]
            self._paths[track] = paths = [sink.path.with_name(name) for name in names]
            for path in paths:
                sink.check_free(path)
            _log.warning("%s cannot hold a data track: it goes to %s and %s", sink.address, *names)

    def open(self, stack: ExitStack) -> None:
        """Closing `stack` finishes them."""
        if self.subtitles and self._copy:
            shutil.copyfile(self.subtitles, stack.enter_context(atomic_path(self._copy)))
        for track, paths in self._paths.items():
            data, index = (
                paths if self._is_live else map(stack.enter_context, map(atomic_path, paths))
            )
            self._files[track] = (
                stack.enter_context(data.open("wb", buffering=0)),
                stack.enter_context(index.open("w", buffering=1)),
            )
            print("seconds,duration,offset,size", file=self._files[track][1])

    def write(self, track: int, packet: Any) -> None:
        if track in self._files:
            data, index = self._files[track]
            times = (
                f"{float((n or 0) * packet.time_base):.6f}" for n in (packet.pts, packet.duration)
            )
            print(*times, data.tell(), packet.size, sep=",", file=index)
            data.write(bytes(packet))
