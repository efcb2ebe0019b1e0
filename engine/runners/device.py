"""Keeps several slots in flight on one GPU, so that upload, compute and download overlap."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import pairwise

from rs_engine.backends.contract import DevicePlan
from rs_engine.cuda.arrays import DeviceArray, view_of
from rs_engine.cuda.context import Context, Device
from rs_engine.cuda.memory import DeviceMemory
from rs_engine.cuda.ordering import CallerStream
from rs_engine.cuda.result_pool import ResultPool
from rs_engine.cuda.stream import Event, Stream
from rs_engine.errors import BackendError
from rs_engine.model_info import ModelInfo
from rs_engine.pixels import DType, Pixels, Shape
from rs_engine.runners.contract import Piece, check_finite
from rs_engine.runners.slot import Job, Slot

SLOTS = 3
_PINNED_SHARE = 16


class DeviceRunner:
    """The slots take turns to compute, in one shared scratch block: a network fills the GPU."""

    depth = SLOTS

    def __init__(
        self,
        device: Device,
        make_plan: Callable[[], DevicePlan],
        info: ModelInfo,
        pinned_limit: int | None = None,
    ) -> None:
        self.device_name, self._device = device.name, device
        self._lock = threading.Lock()
        self._closed = False
        with ExitStack() as undo:
            self._context = undo.enter_context(closing(Context(device)))
            self._pool = undo.enter_context(
                closing(
                    ResultPool(
                        device, min(pinned_limit or device.memory, device.memory // _PINNED_SHARE)
                    )
                )
            )
            with self._context, ExitStack() as resources:
                self._plan = resources.enter_context(closing(make_plan()))
                self._scratch = resources.enter_context(closing(DeviceMemory()))
                self._slots = deque(Slot(self._plan, info, resources) for _ in range(SLOTS))
                # What a DLPack array's own library is asked to order its work before.
                self._door = resources.enter_context(closing(Stream()))
                resources.callback(self._door.synchronise)
                self._resources = resources.pop_all()
            self._owners = undo.pop_all()
        self.precision = self._plan.precision

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Pixels:
        return self._pool.empty(shape, dtype)

    def start(self, batch: Sequence[Piece]) -> Callable[[], None]:
        targets: list[Pixels | DeviceArray] = [piece.target for piece in batch]
        pinned = all(isinstance(t, DeviceArray) or self._pool.holds(t) for t in targets)
        job = Job(
            batch, Shape(len(batch), *batch[0].source.shape[:2]), batch[0].source.dtype, pinned
        )
        with self.using_plan():
            slot, latest = self._slots[0], self._slots[-1]
            slot.finish()
            needed = self._plan.scratch_bytes(job.shape, job.dtype)
            if needed > self._scratch.size:
                self._finish_all()
                self._scratch.reserve(needed)
            slot.start(job, self._scratch.address, latest.computed)
            self._slots.rotate(-1)

        def wait() -> None:
            if job.status is None:
                with self.using_plan():
                    if slot.job is job:
                        slot.finish()
            assert job.status is not None
            check_finite(job.status, self.precision)

        return wait

    def borrow(self, array: object, stream: int | None) -> tuple[DeviceArray, CallerStream | None]:
        """A caller's GPU array, which no slot will touch before its stream has caught up."""
        door = self._door.handle
        # Outside our context, since the array's library expects its own.
        view, theirs = view_of(array, stream, int(door))
        with self.using_plan():
            streams = [slot.stream for slot in self._slots]
            caller = CallerStream(theirs or 0, view.address, self._device)  # it checks the address
            if theirs:
                caller.precede(streams)
            with closing(Event()) as passed:
                self._door.record(passed)
                for slot_stream in streams:
                    slot_stream.wait_for(passed)
        return view, caller if theirs else None

    def hand_back(self, callers: Sequence[CallerStream]) -> None:
        """Makes their streams wait for all that has been started."""
        with self.using_plan():
            for caller in callers:
                caller.follow([slot.stream for slot in self._slots])

    def time_compute(self, piece: Piece, repeats: int) -> list[float]:
        """Seconds on the device for each of several runs of one tile, without the transfers."""
        self.start([piece])()
        with self.using_plan(), ExitStack() as events:
            self._finish_all()
            slot, shape = self._slots[-1], Shape(1, *piece.source.shape[:2])
            marks = [events.enter_context(closing(Event())) for _ in range(repeats + 1)]
            slot.stream.record(marks[0])
            for mark in marks[1:]:
                slot.compute(shape, piece.source.dtype, self._scratch.address)
                slot.stream.record(mark)
            slot.stream.synchronise()
            return [end.seconds_since(start) for start, end in pairwise(marks)]

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            with self._owners, self._context, self._resources:
                self._finish_all()

    def _finish_all(self) -> None:
        for slot in self._slots:
            slot.finish()

    @contextmanager
    def using_plan(self) -> Iterator[DevicePlan]:
        with self._lock:
            if self._closed:
                raise BackendError("the engine is closed")
            with self._context:
                yield self._plan
