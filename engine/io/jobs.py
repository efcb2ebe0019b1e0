"""A file or a folder in, a file or a folder out."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path

from rs_engine.errors import InputError, OutputError
from rs_engine.pipeline import Pipeline, Progress

_log = logging.getLogger(__name__)

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff"}
# Images that a folder must not pass over in silence, though their format cannot be written.
_OTHER_IMAGE_SUFFIXES = {".jp2", ".img", ".vrt", ".gif", ".heic", ".avif", ".dng"}
_NAMED_FAILURES = 5


@dataclass
class Report:
    written: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)  # outputs that already existed
    pixels: int = 0  # of input


def process(
    pipeline: Pipeline, source: Path, target: Path, overwrite: bool, progress: Progress | None
) -> Report:
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if target.exists() and target.samefile(source):
        raise OutputError(f"{target} is the input: choose another output")
    if target.exists() and target.is_dir() != source.is_dir():
        raise OutputError(f"{source} and {target} must be both files or both folders")
    progress = progress or (lambda _: None)
    if source.is_dir():
        return _process_folder(pipeline, source, target, overwrite, progress)
    if target.exists() and not overwrite:
        raise OutputError(f"{target} exists: ask to overwrite it (--overwrite)")
    return Report([target], [], _process_file(pipeline, source, target, progress))


def _process_file(pipeline: Pipeline, source: Path, target: Path, progress: Progress) -> int:
    # Late, so that users of arrays alone never load GDAL or Pillow.
    from rs_engine.io import photo

    if target.suffix.lower() not in IMAGE_SUFFIXES:
        raise OutputError(f"{target} must end in one of {', '.join(sorted(IMAGE_SUFFIXES))}")
    if photo.is_photo(source):
        return photo.upscale_photo(pipeline, source, target, progress)
    from rs_engine.io.raster import upscale_raster

    return upscale_raster(pipeline, source, target, progress)


def _process_folder(
    pipeline: Pipeline, source: Path, target: Path, overwrite: bool, progress: Progress
) -> Report:
    if source.resolve().is_relative_to(target.resolve()):
        raise OutputError(f"{target} holds the input, which could be overwritten: choose another")
    names = images_in(source, leave_out=target.resolve())
    if not names:
        raise InputError(f"{source} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    report, failed = Report(), []
    for done, name in enumerate(names):

        def overall(fraction: float, done: int = done) -> None:
            progress((done + fraction) / len(names))

        if (target / name).exists() and not overwrite:
            report.skipped.append(target / name)
        else:
            try:
                report.pixels += _process_file(pipeline, source / name, target / name, overall)
                report.written.append(target / name)
            except (InputError, OutputError) as error:
                _log.warning("%s", error)
                failed.append(str(name))
        overall(1)
    if failed:
        named = ", ".join(failed[:_NAMED_FAILURES]) + ", ..." * (len(failed) > _NAMED_FAILURES)
        raise InputError(f"{len(failed)} of {len(names)} files failed ({named}); the rest are done")
    return report


def images_in(folder: Path, leave_out: Path | None = None) -> list[Path]:
    """Relative paths, in order. Hidden files and folders are thumbnails and drafts, not images."""

    def unreadable(error: OSError) -> None:
        raise InputError(f"cannot list {error.filename}: {error.strerror}") from error

    suffixes, found = IMAGE_SUFFIXES | _OTHER_IMAGE_SUFFIXES, []
    for parent, folders, files in os.walk(folder, onerror=unreadable):
        folders[:] = [f for f in folders if f[0] != "." and Path(parent, f).resolve() != leave_out]
        paths = (Path(parent, file).relative_to(folder) for file in files if file[0] != ".")
        found += [path for path in paths if path.suffix.lower() in suffixes]
    return sorted(found)
