"""A cache of things that are slow to build. Any entry, or all of it, can be deleted."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from rs_engine.errors import OutputError
from rs_engine.io.atomic import atomic_path

_log = logging.getLogger(__name__)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return Path(os.environ.get("RS_ENGINE_CACHE") or platformdirs.user_cache_dir("rs-engine"))


def cached(key: Sequence[str], build: Callable[[], bytes]) -> bytes:
    """The entry for `key`, built if it is missing or damaged.

    The key must name everything that the entry depends on. Processes that race each build it,
    and each rename leaves a whole entry.
    """
    path = cache_folder() / hashlib.sha256(json.dumps(key).encode()).hexdigest()
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, entry = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(entry).digest():
            return entry
    entry = build()
    try:
        with atomic_path(path) as draft:
            draft.write_bytes(hashlib.sha256(entry).digest() + entry)
    except OutputError as error:
        _log.warning("%s; set RS_ENGINE_CACHE to a folder that can be written", error)
    return entry
