"""Renders one block of a plan into its store."""

from functools import partial

from rs_engine.errors import OutputError, reported_as
from rs_engine.files.jobs.patch import Patch
from rs_engine.files.jobs.plan import FilePlan
from rs_engine.files.write.contract import Picture
from rs_engine.pipeline.pending import Pending
from rs_engine.pipeline.pipeline import Progress


def render(plan: FilePlan, number: int, patch: Patch, progress: Progress) -> Pending[None]:
    """Starts the network on a block that has been read. `result()` encodes and stores it."""
    picture = plan.renderer.maker.start(patch, progress)
    return picture.then(partial(_store, plan, number, picture))


def _store(plan: FilePlan, number: int, pending: Pending[Picture], picture: Picture) -> None:
    rows, columns = plan.blocks[number]
    placed = picture._replace(corner=(rows.start, columns.start))
    with reported_as(OutputError, f"cannot write {plan.request.target}"):
        if pending.reran_in_fp32:
            plan.store.overflow_mark.touch()
        plan.store.commit(number, plan.output.encode(placed, plan.block_rows))
