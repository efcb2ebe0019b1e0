"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rs_engine.errors import OutputError


@contextmanager
def atomic_path(path: Path, drafts: Path | None = None) -> Iterator[Path]:
    """Yields a hidden draft, in `drafts` or beside `path`, which takes its name on success."""
    draft = (drafts or path.parent) / f".{secrets.token_hex(8)}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()  # a place that cannot be written fails before the work does
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()
