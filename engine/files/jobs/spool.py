"""Blocks that go straight into the output's draft, in order, so that each byte is written once."""

import os
import struct
import threading
from itertools import pairwise
from pathlib import Path

from rs_engine.files.write.contract import Part

_END = struct.Struct("<Q")


class Spool:
    """A draft that starts with `room` bytes, and a journal of where each of its blocks ends.

    A block enters the journal only once it is on the disk, so a kill loses just those in flight.
    """

    def __init__(self, folder: Path, room: int, count: int) -> None:
        self.draft, self._journal, self._count = folder / "draft", folder / "journal", count
        self._waiting: dict[int, list[bytes]] = {}
        self._lock, self._ends = threading.Lock(), [room]
        if self._journal.exists() and self.draft.exists():
            entries, size = self._journal.read_bytes(), self.draft.stat().st_size
            for (end,) in _END.iter_unpack(entries[: len(entries) // _END.size * _END.size]):
                if not self._ends[-1] < end <= size:
                    break
                self._ends.append(end)

    def parts(self) -> list[Part]:
        return [Part(self.draft, start, end - start) for start, end in pairwise(self._ends)]

    def commit(self, number: int, data: list[bytes]) -> None:
        """One that finishes early waits in memory for those before it."""
        with self._lock:
            self._waiting[number] = data
            while (done := len(self._ends) - 1) in self._waiting:
                block = self._waiting.pop(done)
                end = self._ends[-1] + sum(map(len, block))
                # A lone block is worth no journal: its file is finished straight away.
                _write_at(self.draft, self._ends[-1], block, sync=self._count > 1)
                if self._count > 1:
                    _write_at(self._journal, done * _END.size, [_END.pack(end)], sync=False)
                self._ends.append(end)

    def discard_if_empty(self) -> None:
        if len(self._ends) == 1 or self._count == 1:
            self.discard()

    def discard(self) -> None:
        self._journal.unlink(missing_ok=True)
        self.draft.unlink(missing_ok=True)


def _write_at(path: Path, place: int, data: list[bytes], *, sync: bool) -> None:
    """In place of all that an earlier run left from there on."""
    with path.open("ab") as file:
        file.truncate(place)
        file.writelines(data)
        file.flush()
        if sync:
            os.fsync(file.fileno())
