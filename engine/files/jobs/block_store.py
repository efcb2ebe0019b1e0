"""The hidden folder in which a job's finished blocks wait, so that a killed run can go on."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rs_engine.errors import OutputError, reported_as
from rs_engine.files.jobs.spool import Spool
from rs_engine.files.write.contract import Part
from rs_engine.system.atomic import atomic_path


class BlockStore:
    """One output's encoded blocks. Those that were made under another `key` are dropped.

    Each is a file, which any worker can write, unless `spool_into_draft` is called.
    """

    def __init__(self, target: Path, key: str, count: int) -> None:
        self._target, self._home = target, _home_of(target)
        self.folder = self._home / key
        self.overflow_mark = self.folder / "overflowed"  # some tiles were run again in FP32
        self._count = count
        self.spool: Spool | None = None

    def spool_into_draft(self, room: int) -> None:
        """For a run that makes all blocks itself. One that a cluster began goes on in files."""
        if not self.done():
            self.spool = Spool(self.folder, room, self._count)

    def unspool(self, room: int) -> None:
        """Turns a local run's blocks into files, so that a cluster can go on from them."""
        spool = Spool(self.folder, room, self._count)
        for number, part in enumerate(spool.parts()):
            self.commit(number, [part.read()])
        spool.discard()

    def open(self) -> None:
        """Makes the folder, so that a place that cannot be written fails before the work."""
        try:
            is_new = not self._home.exists()
            self._home.mkdir(parents=True, exist_ok=True)
            self.folder.mkdir(exist_ok=True)
            for path in () if is_new else (*self._home.iterdir(), *self.folder.iterdir()):
                if path.is_dir() and path != self.folder:
                    shutil.rmtree(path)
                elif path.suffix == ".partial":
                    path.unlink()
        except OSError as error:
            raise OutputError(f"cannot write {self._target}: {error.strerror}") from error

    def path(self, number: int) -> Path:
        return self.folder / f"{number}.block"

    def done(self) -> dict[int, int]:
        """The size of each, by its number."""
        if self.spool:
            return {number: part.size for number, part in enumerate(self.spool.parts())}
        if not os.path.isdir(self.folder):  # noqa: PTH112
            return {}
        return {int(path.stem): path.stat().st_size for path in self.folder.glob("*.block")}

    def parts(self) -> list[Part]:
        if self.spool:
            return self.spool.parts()
        return [Part(path, 0, path.stat().st_size) for path in map(self.path, range(self._count))]

    def commit(self, number: int, data: list[bytes]) -> None:
        if self.spool:
            self.spool.commit(number, data)
            return
        try:
            with atomic_path(self.path(number)) as draft, draft.open("wb") as file:
                file.writelines(data)
        except OutputError as error:
            raise OutputError(f"cannot write {self._target}: {error.__cause__}") from error

    def scratch(self) -> Path:
        """A folder for the assembly. With a spool it is not made yet, as few files need it."""
        return self.folder / "scratch" if self.spool else Path(tempfile.mkdtemp(dir=self.folder))

    def discard(self) -> None:
        try:
            self.folder.rmdir()  # a lone block leaves it empty, and this is far cheaper
            self._home.rmdir()
        except OSError:
            discard_blocks(self._target)

    def tidy(self) -> None:
        """Keeps only finished blocks."""
        with suppress(OSError):
            if self.spool:
                self.spool.discard_if_empty()
            for path in filter(Path.is_dir, self.folder.iterdir()):
                shutil.rmtree(path)
            self.folder.rmdir()
            self._home.rmdir()


@contextmanager
def claimed(target: Path, is_folder: bool) -> Iterator[None]:
    """Refuses a second run with the same output. The system frees the lock of one that dies."""
    lock = target / ".lock" if is_folder else _home_of(target).with_suffix(".lock")
    with ExitStack() as stack:
        with reported_as(OutputError, f"cannot write {target}"):
            lock.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(lock, timeout=0))
            except Timeout:
                raise OutputError(f"another run is writing {target}: wait for it to end") from None
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release, and not before
                lock.unlink()


def discard_blocks(target: Path) -> None:
    shutil.rmtree(_home_of(target), ignore_errors=True)


def _home_of(target: Path) -> Path:
    """Named by a hash, since the target's own name may be as long as names can be."""
    return target.with_name(f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}.partial")
