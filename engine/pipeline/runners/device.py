"""Keeps several slots in flight on one GPU, so that upload, compute and download overlap."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from rs_engine.backends.contract import MOST_GRAPHS, DevicePlan
from rs_engine.config import DEFAULT_SLOTS, Precision
from rs_engine.cuda.arrays import DeviceArray, view_of
from rs_engine.cuda.context import Context, Device
from rs_engine.cuda.memory import DeviceMemory
from rs_engine.cuda.ordering import CallerStream
from rs_engine.cuda.result_pool import ResultPool
from rs_engine.cuda.stream import Event, Stream
from rs_engine.errors import BackendError
from rs_engine.graph.info import ModelInfo
from rs_engine.pipeline.frames import has_packed_rows
from rs_engine.pipeline.planes import Planes
from rs_engine.pipeline.runners.contract import InFlight, Tile, TilesOverflowedError, shape_of
from rs_engine.pipeline.runners.pace import Pace
from rs_engine.pipeline.runners.slot import Job, Slot, Stage
from rs_engine.pixels import DType, Pixels, Shape

_PINNED_SHARE = 16


class DeviceRunner:
    """The runner for one GPU. Its slots take turns to compute, in one shared scratch block."""

    def __init__(
        self,
        device: Device,
        make_plan: Callable[[], DevicePlan],
        info: ModelInfo,
        slots: int = DEFAULT_SLOTS,
        pinned_limit: int | None = None,
    ) -> None:
        self.device_name, self._device, self.depth = device.name, device, slots
        self.starts_to_warm, self._info = slots + 1, info
        self._pace, self._recent = Pace(), deque[tuple[Shape, DType]](maxlen=MOST_GRAPHS)
        # One thread at a time starts a batch. The plan's own lock is not held while it waits.
        self._turn, self._lock = threading.RLock(), threading.Lock()
        self._closed = False
        with ExitStack() as undo:
            self._context = undo.enter_context(closing(Context(device)))
            pinned = min(pinned_limit or device.memory, device.memory // _PINNED_SHARE)
            self.pool = undo.enter_context(closing(ResultPool(device, pinned)))
            with self._context, ExitStack() as resources:
                self._plan = resources.enter_context(closing(make_plan()))
                self._scratch = resources.enter_context(closing(DeviceMemory()))
                self._slots = deque(Slot(self._plan, info, resources) for _ in range(slots))
                # What a DLPack array's own library is asked to order its work before.
                self._dlpack_stream = resources.enter_context(closing(Stream()))
                resources.callback(self._dlpack_stream.synchronise)
                self._resources = resources.pop_all()
            self._owners = undo.pop_all()
        self.precision = self._plan.precision

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Pixels:
        return self.pool.empty(shape, dtype)

    def start(self, batch: Sequence[Tile]) -> InFlight:
        job = self._job(batch)
        with self._turn:
            with self.using_plan():
                grows = (
                    needed := self._plan.scratch_bytes(job.shape, job.dtype)
                ) > self._scratch.size
                slot, latest = self._slots[0], self._slots[-1]
            for busy in list(self._slots) if grows else [slot]:
                self._finish(busy)
            with self.using_plan():
                job.is_new_shape = (job.shape, job.dtype) not in self._recent
                if job.is_new_shape:
                    self._recent.append((job.shape, job.dtype))
                self._scratch.reserve(needed)
                slot.start(job, self._scratch.address, latest.computed)
                self._slots.rotate(-1)
        return _OnDevice(job, lambda: self._finish(slot, job), self.precision)

    def borrow(self, array: object, stream: int | None) -> tuple[DeviceArray, CallerStream | None]:
        """A caller's GPU array, which no slot will touch before its stream has caught up."""
        handle = self._dlpack_stream.handle
        # Outside our context, since the array's library expects its own.
        view, theirs = view_of(array, stream, int(handle))
        with self.using_plan():
            streams = [slot.stream for slot in self._slots]
            caller = CallerStream(theirs or 0, view.address, self._device)  # it checks the address
            if theirs:
                caller.precede(streams)
            with closing(Event()) as passed:
                self._dlpack_stream.record(passed)
                for slot_stream in streams:
                    slot_stream.wait_for(passed)
        return view, caller if theirs else None

    def hand_back(self, callers: Sequence[CallerStream]) -> None:
        """Makes their streams wait for all that has been started."""
        with self.using_plan():
            for caller in callers:
                caller.follow([slot.stream for slot in self._slots])

    def forecast(self, pixels: int) -> tuple[float, int]:
        """When a batch of that size would be half done, and the backlog, as Pace gives them."""
        with self.using_plan():
            ended = [(s, job) for s in self._slots if (job := s.job) and s.stream.has_finished()]
        for slot, job in ended:
            self._finish(slot, job)
        with self._lock:
            jobs = [job for slot in self._slots if (job := slot.job)]
            return self._pace.forecast([job.shape.pixels for job in jobs], pixels)

    def time(self, batch: Sequence[Tile], repeats: int, stage: Stage = "compute") -> list[float]:
        """Seconds on the device for each of several runs of one stage of a batch."""
        with self._turn:
            self.start(batch).wait()
            self._finish_all()
            with self.using_plan():
                slot = self._slots[-1]
                stages = slot.stages(self._job(batch), self._scratch.address)
                return slot.stream.time(stages[stage], repeats)

    def close(self) -> None:
        with self._turn, self._lock:
            if self._closed:
                return
            self._closed = True
            with self._owners, self._context, self._resources:
                self._finish_all()

    def _job(self, batch: Sequence[Tile]) -> Job:
        targets = [plane for tile in batch for plane in Planes.of(tile.target, self._info).arrays]
        pinned = all(
            isinstance(t, DeviceArray) or (self.pool.holds(t) and has_packed_rows(t))
            for t in targets
        )
        return Job(batch, shape_of(batch), batch[0].source.dtype, pinned)

    def _finish(self, slot: Slot, only: Job | None = None) -> None:
        """Waits for the slot's job, or for `only` if that is still it. Other slots go on."""
        if only and slot.job is not only:
            return
        with slot.finishing:
            if (job := slot.job) and (only is None or job is only):
                with self._context:
                    seconds = slot.finish()
                self._pace.measured(seconds, job.shape.pixels)

    def _finish_all(self) -> None:
        for slot in self._slots:
            self._finish(slot)

    @contextmanager
    def using_plan(self) -> Iterator[DevicePlan]:
        with self._lock:
            if self._closed:
                raise BackendError("the engine is closed")
            with self._context:
                yield self._plan


class _OnDevice(InFlight):
    def __init__(self, job: Job, finish: Callable[[], None], precision: Precision) -> None:
        self._job, self._finish, self._precision = job, finish, precision

    def wait(self) -> None:
        self._finish()
        if self._job.overflowed is not None:
            raise TilesOverflowedError(self._precision, self._job.overflowed)
        if self._job.is_abandoned:
            raise BackendError("the frame was abandoned")

    def abandon(self) -> None:
        self._job.is_abandoned = True
        with suppress(BackendError):  # the failure that led here is the one to report
            self._finish()
