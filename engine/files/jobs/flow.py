"""Runs requests as one pipeline: a thread reads, the caller's infers, and other cores encode."""

import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rs_engine.errors import InputError, NumericError, OutputError
from rs_engine.files.jobs.assemble import assemble
from rs_engine.files.jobs.block_store import BlockStore
from rs_engine.files.jobs.patch import Patch
from rs_engine.files.jobs.plan import FilePlan, plan
from rs_engine.files.jobs.render import render
from rs_engine.files.jobs.requests import Models, Outcome, Request, Share
from rs_engine.files.read.block_cache import block_cache
from rs_engine.files.read.urls import public_name
from rs_engine.pipeline.pending import Pending
from rs_engine.pipeline.pipeline import Progress
from rs_engine.system.libraries import cores

_READ_AHEAD = 2
_MOST_WRITERS = 32
_KEPT_BYTES = 16 << 20


class _Item(NamedTuple):
    """A block that has been read, or none if only the assembly is left."""

    plan: FilePlan
    number: int
    read: Patch | None
    progress: Progress  # of this block alone


def carry_out(requests: Sequence[Request], models: Models, progress: Progress) -> list[Outcome]:
    """A request whose own files or pixels fail has an outcome that says so, and the rest go on.

    Any other failure ends the run.
    """
    return _Flow(requests, models, progress).run()


class _Flow:
    def __init__(self, requests: Sequence[Request], models: Models, progress: Progress) -> None:
        self._requests, self._models, self._progress = requests, models, progress
        self._most_writers = min(_MOST_WRITERS, cores())
        self._stopped, self._lock = threading.Event(), threading.Lock()
        # Each by its target.
        self._outcomes: dict[Path, Outcome] = {}
        self._blocks_left: dict[Path, int] = {}
        self._unfinished: dict[Path, BlockStore] = {}

    def run(self) -> list[Outcome]:
        # Once it has freed this much at once, glibc keeps smaller arrays' pages for the next ones.
        np.empty(_KEPT_BYTES, np.uint8)
        try:
            with ThreadPoolExecutor(self._most_writers) as writers, closing(self._ahead()) as items:
                try:
                    self._infer(items, writers)
                except BaseException:
                    self._stopped.set()
                    raise
        finally:
            # Even after a read error, which may pass: a mount comes back.
            for store in self._unfinished.values():
                store.tidy()
        self._progress(1)
        return [self._outcomes.get(request.target, Outcome(request)) for request in self._requests]

    def _infer(self, items: Iterator[_Item], writers: ThreadPoolExecutor) -> None:
        writing: deque[Future[None]] = deque()
        most = self._most_writers + self._models.main.pipeline.runner.depth - 1
        for planned, number, read, progress in items:
            if planned.request.target not in self._outcomes:
                with self._failing_alone(planned.request):
                    block = render(planned, number, read, progress) if read else None
                    while writing and (writing[0].done() or len(writing) > most):
                        writing.popleft().result()
                    writing.append(writers.submit(self._write, planned, block))
            progress(1)
        while writing:
            writing.popleft().result()

    def _write(self, planned: FilePlan, block: Pending[None] | None) -> None:
        request = planned.request
        with self._failing_alone(request):
            if block:
                block.result()
            with self._lock:
                self._blocks_left[request.target] -= bool(block)
                if self._blocks_left[request.target] or request.is_partial:
                    return
            self._outcomes[request.target] = assemble(planned, self._stopped)
            del self._unfinished[request.target]

    @contextmanager
    def _failing_alone(self, request: Request) -> Iterator[None]:
        try:
            yield
        except NumericError as error:
            failure = NumericError(f"{public_name(request.source)}: {error}")
            self._outcomes.setdefault(request.target, Outcome(request, error=failure))
        except (InputError, OutputError) as error:
            self._outcomes.setdefault(request.target, Outcome(request, error=error))
        except (OSError, UnicodeError) as error:  # such as a name that the disk or GDAL refuses
            refusal = OutputError(f"cannot write {request.target}: {error}")
            self._outcomes.setdefault(request.target, Outcome(request, error=refusal))

    def _ahead(self) -> Generator[_Item, None, None]:
        """The items, read ahead by one thread: GDAL's datasets and settings belong to a thread."""
        items = self._read()
        with ThreadPoolExecutor(1) as reader:
            waiting = deque(reader.submit(next, items, None) for _ in range(_READ_AHEAD))
            try:
                while item := waiting.popleft().result():
                    waiting.append(reader.submit(next, items, None))
                    yield item
            finally:
                for future in waiting:
                    future.cancel()
                reader.submit(items.close).result()

    def _read(self) -> Generator[_Item, None, None]:
        for done, request in enumerate(self._requests):
            with self._failing_alone(request), plan(request, self._models) as planned:
                if planned:
                    with block_cache(planned.cache_bytes):
                        yield from self._blocks(planned, done)
            if self._stopped.is_set():
                return

    def _blocks(self, planned: FilePlan, done: int) -> Iterator[_Item]:
        request, to_do = planned.request, planned.to_do
        if request.most_blocks is not None and len(to_do) > request.most_blocks:
            share = Share(planned.key, planned.ranges, to_do)
            self._outcomes[request.target] = Outcome(request, to_share=share)
            return
        self._blocks_left[request.target] = len(to_do)
        if not request.is_partial:
            self._unfinished[request.target] = planned.store

        def progress(blocks: int, fraction: float) -> None:
            within = (blocks + fraction) / max(1, len(to_do))
            self._progress((done + within) / len(self._requests))

        if not to_do:
            yield _Item(planned, 0, None, partial(progress, 0))
        for i, number in enumerate(to_do):
            if request.target in self._outcomes:
                return
            read = planned.renderer.read(planned.blocks[number])
            yield _Item(planned, number, read, partial(progress, i))
