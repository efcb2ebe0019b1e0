"""Joins a plan's stored blocks into its output."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path

from rs_engine.errors import OutputError, reported_as
from rs_engine.files.jobs.block_store import BlockStore
from rs_engine.files.jobs.plan import FilePlan
from rs_engine.files.jobs.requests import Outcome
from rs_engine.files.read.cloud_cover import cloud_cover
from rs_engine.files.write.choice import format_for
from rs_engine.files.write.contract import OWN_SIDECARS, Part
from rs_engine.system.atomic import atomic_path


def assemble(plan: FilePlan, stopped: threading.Event) -> Outcome:
    """The output and its sidecars appear whole or not at all."""
    store, output, target, across = plan.store, plan.output, plan.request.target, plan.blocks_across
    if store.overflow_mark.exists():
        record = f"{output.description.record}; tiles that overflowed were run in fp32"
        output = format_for(
            target, replace(output.description, record=record), plan.request.options
        )
    with reported_as(OutputError, f"cannot write {target}"), _draft(store, target) as draft:
        scratch, parts = store.scratch(), store.parts()
        if store.spool:
            os.truncate(draft, parts[-1].start + parts[-1].size)  # an earlier run's ending
        elif (room := output.room_before_blocks) is not None:
            _write(draft, chain([bytes(room)], (part.read() for part in parts)), stopped)
            starts = accumulate((part.size for part in parts), initial=room)
            parts = [Part(draft, at, part.size) for at, part in zip(starts, parts, strict=False)]
        rows = [parts[first : first + across] for first in range(0, len(parts), across)]
        if output.room_before_blocks is None:
            _write(draft, output.assemble(rows, scratch), stopped)
        else:
            output.finish(draft, rows, scratch)
        # Sidecars go first: the output must never be seen without its georeference.
        sidecars = output.sidecars(scratch)
        # A world file beside no output of this name may be another image's.
        stale = output.sidecar_paths[: None if target.exists() else len(OWN_SIDECARS)]
        stale = list(filter(os.path.exists, stale))  # a name may be too long to have any
        if sidecars or stale:
            target.unlink(missing_ok=True)
        for path in stale:
            path.unlink(missing_ok=True)
        for path, content in sidecars.items():
            if isinstance(content, Path):
                path.parent.mkdir(exist_ok=True)
                content.replace(path)
                continue
            with atomic_path(path, drafts=store.folder) as sidecar:
                sidecar.write_bytes(content)
    store.discard()
    # From the file, since some of its blocks may come from an earlier run.
    cover = cloud_cover(target) if output.description.is_cloud_mask else None
    return Outcome(plan.request, True, round(plan.grid.width * plan.grid.height), cover)


@contextmanager
def _draft(store: BlockStore, target: Path) -> Iterator[Path]:
    """A file that takes the target's name on success. A spool's outlives a failure."""
    if not store.spool:
        with atomic_path(target, drafts=store.folder) as draft:
            yield draft
        return
    yield store.spool.draft
    with store.spool.draft.open("rb+") as file:
        os.fsync(file.fileno())
    store.spool.draft.replace(target)


def _write(path: Path, chunks: Iterable[bytes], stopped: threading.Event) -> None:
    with path.open("wb") as file:
        for chunk in chunks:
            if stopped.is_set():
                raise OutputError("the run was stopped")
            file.write(chunk)
