"""Every error that the engine raises on purpose. Each message names the cause and the fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class EngineError(Exception):
    """The base of all the errors below."""


class InputError(EngineError):
    """An array, a file or a setting that cannot be used."""


class OutputError(EngineError):
    """A result that cannot be written where, or in the format, it was asked for."""


class ModelError(EngineError):
    """A model or checkpoint that cannot be read, or is not an upscaler."""


class BackendError(EngineError):
    """A backend that cannot run here, cannot run this model, or failed while running."""


class DriftError(BackendError):
    """A plan that runs, but does not draw the picture that its model does."""


class DroppedError(EngineError):
    """A submitted frame that gave its place in a full queue to a newer one."""


class NumericError(EngineError):
    """The network produced infinity or NaN."""


@contextmanager
def reported_as(kind: type[EngineError], context: str) -> Iterator[None]:
    """For calls into libraries whose errors share no base class."""
    try:
        yield
    except (EngineError, MemoryError):
        raise
    except Exception as error:
        raise kind(f"{context}: {' '.join(str(error.__cause__ or error).split())}") from error
