"""Hands a file job's requests, and the blocks of its large ones, to a scheduler's workers.

Workers read and write the shared storage themselves, so only names and numbers travel. Any task
can be run twice, which is how Dask recovers from a lost worker.
"""

import os
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from math import ceil
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from distributed import Client, as_completed

from rs_engine.cluster.engines import RemoteEngine
from rs_engine.config import EngineConfig, FileOptions
from rs_engine.errors import BackendError, OutputError, reported_as
from rs_engine.files.jobs import process as jobs
from rs_engine.files.jobs.flow import carry_out
from rs_engine.files.jobs.requests import Models, Outcome, Request
from rs_engine.pipeline.pipeline import Progress
from rs_engine.selection.loading import with_output_scale

_SECONDS_FOR_A_WORKER = 60
_TASKS_A_THREAD = 4  # at the least
_MOST_IN_A_TASK = 64  # files or blocks


def process(
    client: Client,
    source: str | PathLike[str],
    target: str | PathLike[str],
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
    **settings: Any,
) -> jobs.Report:
    """As Engine.process, with Engine's settings too. Paths must be the same on every worker."""
    scale = settings.pop("output_scale", None)
    of_engine = {f.name: settings.pop(f.name) for f in fields(EngineConfig) if f.name in settings}
    config, options = with_output_scale(EngineConfig(**of_engine), FileOptions(**settings), scale)
    options, configs = (
        replace(options, clip=options.clip and Path(options.clip).absolute()),
        [config],
    )
    if options.wants_clouds:
        configs.append(configs[0].for_clouds(options.cloud_model))
    engines, infos = zip(*map(RemoteEngine.of, configs), strict=True)
    target = Path(target).absolute()

    def spread(requests: list[Request]) -> list[Outcome]:
        with _marked(target) as mark:
            return _Spread(client, engines, mark).run(requests, progress or (lambda _: None))

    name = fspath(Path(source).absolute() if os.path.exists(source) else source)  # noqa: PTH110
    return jobs.process(name, target, options, overwrite, infos, spread)


class _Spread:
    """Deals requests to workers. A large one comes back as blocks to share, then to assemble."""

    def __init__(self, client: Client, engines: Sequence[RemoteEngine], mark: Path) -> None:
        self._client, self._engines, self._mark = client, engines, mark
        with reported_as(BackendError, "the scheduler has no workers"):
            client.wait_for_workers(1, _SECONDS_FOR_A_WORKER)
        self._tasks_wanted = _TASKS_A_THREAD * sum(client.nthreads().values())
        self._running = as_completed(loop=client.loop)
        self._outcomes: dict[Path, Outcome] = {}
        self._blocks_left = Counter[Path]()

    def run(self, requests: list[Request], progress: Progress) -> list[Outcome]:
        most, done = 1 if len(requests) < self._tasks_wanted else _MOST_IN_A_TASK, 0.0
        for group in self._dealt([replace(request, most_blocks=most) for request in requests]):
            self._submit(group)
        try:
            for future in self._running:
                with reported_as(BackendError, "a task failed on the cluster"):
                    outcomes = future.result()
                future.release()
                done += sum(map(self._take, outcomes))
                progress(min(1, done / len(requests)))
        finally:
            self._client.cancel(list(self._running.futures))
        return [self._outcomes[request.target] for request in requests]

    def _take(self, outcome: Outcome) -> float:
        """Starts what can follow it, and gives the fraction of its output that it finished."""
        request, target = replace(outcome.request, most_blocks=None), outcome.request.target
        if request.share and request.is_partial:
            whole, made = self._outcomes[target], len(request.share.blocks)
            self._outcomes[target] = whole = replace(whole, error=whole.error or outcome.error)
            self._blocks_left[target] -= made
            if not self._blocks_left[target] and not whole.error:
                self._submit([replace(request, share=replace(request.share, blocks=()))], 1)
            return made / len(whole.to_share.blocks) if whole.to_share else 0
        self._outcomes[target] = outcome
        if share := outcome.to_share:
            self._blocks_left[target] = len(share.blocks)
            for blocks in self._dealt(share.blocks):
                self._submit([replace(request, share=replace(share, blocks=tuple(blocks)))])
        return 0 if share or request.share else 1

    def _dealt(self, items: Sequence[Any]) -> Iterator[Sequence[Any]]:
        """The items in ever smaller groups, so that the workers finish together."""
        first = 0
        while left := len(items) - first:
            size = min(_MOST_IN_A_TASK, ceil(left / self._tasks_wanted))
            yield items[first : first + size]
            first += size

    def _submit(self, requests: Sequence[Request], priority: int = 0) -> None:
        task, key = _Task(self._engines, self._mark, requests), f"rs-infer-{secrets.token_hex(16)}"
        self._running.add(self._client.submit(task, key=key, priority=priority))


class _Task:
    """Some requests as one object, which Dask does not look inside."""

    def __init__(
        self, engines: Sequence[RemoteEngine], mark: Path, requests: Sequence[Request]
    ) -> None:
        self._engines, self._mark, self._requests = engines, mark, requests

    def __call__(self) -> list[Outcome]:
        if not self._mark.exists():
            raise OutputError(
                f"a worker cannot see {self._mark.parent}: all must share its storage, at that path"
            )
        engines = [remote.engine() for remote in self._engines]
        models = Models(*(engine.opened for engine in engines))
        return carry_out(self._requests, models, lambda _: None)


@contextmanager
def _marked(target: Path) -> Iterator[Path]:
    """A file by which workers tell the client's storage from a folder of the same name."""
    folder = target if target.is_dir() else target.parent
    mark = folder / f".{secrets.token_hex(8)}.partial"
    with reported_as(OutputError, f"cannot write {target}"):
        folder.mkdir(parents=True, exist_ok=True)
        mark.touch()
    try:
        yield mark
    finally:
        mark.unlink(missing_ok=True)
