"""Where video comes from or goes to: a file, a pipe, a camera or a network address."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av

from rs_engine.errors import EngineError
from rs_engine.system.redaction import without_secrets

PIPE, DISCARD = "-", "null"


class Address:
    """As a user typed it. It prints without its secrets."""

    def __init__(self, text: str) -> None:
        found = re.match(r"([a-zA-Z][a-zA-Z\d+.-]+)://", text)
        self.scheme = found[1].lower() if found else None
        self.text, self.path = text, None if found or text == PIPE else Path(text)

    def __str__(self) -> str:
        return without_secrets(self.text)

    def __repr__(self) -> str:
        return repr(str(self))

    @property
    def is_pipe(self) -> bool:
        return self.text == PIPE

    def for_ffmpeg(self, mode: str) -> str:
        """A file's name is made absolute, so that a colon in it is not taken for a protocol."""
        if self.is_pipe:
            return "pipe:0" if mode == "r" else "pipe:1"
        return str(self.path.absolute()) if self.path else self.text


def reason(error: BaseException) -> str:
    """Without the address, which FFmpeg's errors carry whole."""
    if isinstance(error, av.ExitError):
        return "no signal"
    return without_secrets(getattr(error, "strerror", None) or str(error))


@contextmanager
def ffmpeg_errors_as(kind: type[EngineError], context: str) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError, ValueError) as error:
        raise kind(f"{context} ({reason(error)})") from None
