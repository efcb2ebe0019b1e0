"""A cache of things that are slow to build. Any entry, or all of it, can be deleted.

Past a size limit, the entries that were used longest ago are evicted. Those written with `keep`
never are: they would take minutes to rebuild, or a compiler that the machine lacks.
"""

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from rs_engine.errors import InputError, OutputError
from rs_engine.system.atomic import atomic_path

_log = logging.getLogger(__name__)
_CHECKSUM_BYTES = hashlib.sha256().digest_size
LIMIT_VARIABLE = "RS_ENGINE_CACHE_MB"

_DEFAULT_LIMIT_MB = 1024
_KEPT = ".keep"
_EVICTABLE_NAME = re.compile("[0-9a-f]{64}")
_written: ContextVar[list[Path]] = ContextVar("written")


def cache_folder() -> Path:
    if named := os.environ.get("RS_ENGINE_CACHE"):
        return Path(named)
    from platformdirs import user_cache_dir

    return Path(user_cache_dir("rs-engine"))


@cache
def fingerprint(folder: Path) -> str:
    """A digest of our own source in a folder, for the keys of what that source builds."""
    sources = sorted(folder.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def cached(key: Sequence[str], build: Callable[[], bytes], *, keep: bool = False) -> bytes:
    """The entry for `key`, built if it is missing or damaged.

    The key must name everything that the entry depends on. Processes that race each build it,
    and each rename leaves a whole entry.
    """
    entry = read(key)
    if entry is None:
        entry = build()
        write(key, entry, keep=keep)
    return entry


def read(key: Sequence[str]) -> bytes | None:
    evictable = _path(key)
    for path in (evictable, evictable.with_suffix(_KEPT)):
        if (entry := _entry_in(path)) is not None:
            with suppress(OSError):  # a cache may be read-only
                os.utime(path)
            return entry
    return None


def write(key: Sequence[str], entry: bytes, *, keep: bool = False) -> None:
    path = _path(key).with_suffix(_KEPT if keep else "")
    _written.get([]).append(path)
    try:
        with atomic_path(path) as draft:
            draft.write_bytes(hashlib.sha256(entry).digest() + entry)
    except OutputError as error:
        _log.warning("%s; set RS_ENGINE_CACHE to a folder that can be written", error)
    else:
        _evict(sparing=path)


@contextmanager
def undone_on_failure() -> Iterator[None]:
    """If the block raises, the entries that this thread wrote in it are removed."""
    paths: list[Path] = []
    token = _written.set(paths)
    try:
        yield
    except BaseException:
        for path in paths:
            with suppress(OSError):
                path.unlink()
        raise
    finally:
        _written.reset(token)


def _path(key: Sequence[str]) -> Path:
    return cache_folder() / hashlib.sha256(json.dumps(key).encode()).hexdigest()


def _entry_in(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, entry = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(entry).digest():
            return entry
    return None


def _evict(sparing: Path) -> None:
    found = []
    for path in cache_folder().iterdir():
        with suppress(OSError):  # another process may be evicting too
            if _EVICTABLE_NAME.fullmatch(path.name):
                facts = path.stat()
                found.append((facts.st_mtime_ns, facts.st_size, path))
    excess = sum(size for _, size, _ in found) - _limit()
    for _, size, path in sorted(found):
        if excess <= 0:
            return
        # Only the checksum tells our entry from a user's file with a hash for a name.
        if path != sparing and _entry_in(path) is not None:
            excess -= size
            with suppress(OSError):
                path.unlink()


def _limit() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_LIMIT_MB)
    if not text.isdecimal():
        raise InputError(f"{LIMIT_VARIABLE} is a whole number of megabytes, not {text!r}")
    return int(text) << 20
