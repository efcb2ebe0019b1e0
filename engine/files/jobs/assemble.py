"""Joins a plan's stored blocks into its output."""

import os
import threading
from dataclasses import replace
from pathlib import Path

from rs_engine.errors import OutputError, reported_as
from rs_engine.files.jobs.block_store import discard_blocks
from rs_engine.files.jobs.plan import FilePlan
from rs_engine.files.jobs.requests import Outcome
from rs_engine.files.read.cloud_cover import cloud_cover
from rs_engine.files.write.choice import format_for
from rs_engine.files.write.contract import OWN_SIDECARS
from rs_engine.system.atomic import atomic_path


def assemble(plan: FilePlan, stopped: threading.Event) -> Outcome:
    """The output and its sidecars appear whole or not at all."""
    store, output, target, across = plan.store, plan.output, plan.request.target, plan.blocks_across
    if store.overflow_mark.exists():
        record = f"{output.description.record}; tiles that overflowed were run in fp32"
        output = format_for(
            target, replace(output.description, record=record), plan.request.options
        )
    paths = [store.path(number) for number in range(len(plan.blocks))]
    rows = [paths[first : first + across] for first in range(0, len(paths), across)]
    with (
        reported_as(OutputError, f"cannot write {target}"),
        atomic_path(target, drafts=store.folder) as draft,
    ):
        scratch = store.scratch()
        with draft.open("wb") as file:
            for chunk in output.assemble(rows, scratch):
                if stopped.is_set():
                    raise OutputError("the run was stopped")
                file.write(chunk)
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
            with atomic_path(path, drafts=scratch) as sidecar:
                sidecar.write_bytes(content)
    discard_blocks(target)
    # From the file, since some of its blocks may come from an earlier run.
    cover = cloud_cover(target) if output.description.is_cloud_mask else None
    return Outcome(plan.request, True, round(plan.grid.width * plan.grid.height), cover)
