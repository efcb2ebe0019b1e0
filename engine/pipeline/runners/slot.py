"""A slot: one stream, its buffers and its captured graphs."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from rs_engine.backends.contract import Buffers, DevicePlan, Work
from rs_engine.cuda.arrays import DeviceArray
from rs_engine.cuda.memory import DeviceMemory, PinnedMemory
from rs_engine.cuda.stream import Event, Graph, Rows, Stream
from rs_engine.graph.info import ModelInfo
from rs_engine.pipeline.frames import has_packed_rows
from rs_engine.pipeline.planes import Planes, stage, unstaged
from rs_engine.pipeline.runners.contract import Tile, with_sources
from rs_engine.pixels import DType, Pixels, Shape

Stage: TypeAlias = Literal["upload", "compute", "download"]

_STATUS_BYTES = 4


@dataclass
class Job:
    """A batch in flight. Holding the tiles keeps their targets alive until they are written."""

    tiles: Sequence[Tile]
    shape: Shape
    dtype: DType
    pinned: bool  # whether the targets are, or are on the device
    is_new_shape: bool = False  # in a folder of mixed sizes, most never come again
    work: Work | None = None  # for a new shape: kept until it has run
    is_abandoned: bool = False
    overflowed: Sequence[Tile] | None = None  # if it did: those of its tiles that can run again


class Slot:
    """Carries one batch at a time through upload, compute and download."""

    def __init__(self, plan: DevicePlan, info: ModelInfo, resources: ExitStack) -> None:
        """Closing `resources` frees the slot."""
        self._plan, self._info = plan, info
        self._staged_image, self._staged_status = PinnedMemory(), PinnedMemory()
        self._image, self._result, self._status = DeviceMemory(), DeviceMemory(), DeviceMemory()
        for block in (
            self._staged_image,
            self._staged_status,
            self._image,
            self._result,
            self._status,
        ):
            resources.callback(block.close)
        self._graphs: dict[tuple[Shape, DType, Buffers], tuple[Work, Graph | None]] = {}
        resources.callback(self._keep_graphs, 0)
        self._began = resources.enter_context(closing(Event()))
        self.computed = resources.enter_context(closing(Event()))
        self.stream = Stream()
        resources.callback(self.stream.close)
        resources.callback(self.stream.synchronise)
        self.job: Job | None = None
        self.finishing = threading.Lock()  # held by the one thread that waits for the job

    def start(self, job: Job, scratch: int, scratch_free: Event) -> None:
        """Queues upload, compute and download. The slot must have been finished."""
        shape, info = job.shape, self._info
        size = shape.pixels * info.bands * job.dtype.itemsize
        self._image.reserve(size)
        self._result.reserve(size // info.bands * info.output_bands * info.scale**2)
        self._staged_status.reserve(_STATUS_BYTES)
        self._status.reserve(_STATUS_BYTES)

        try:
            self._upload(job, size)
            self.stream.wait_for(scratch_free)
            compute = self._compute(job, scratch)
            self.stream.record(self._began)
            compute()
            self.stream.record(self.computed)
            status = self._staged_status.view(_STATUS_BYTES).reshape(1, -1)
            self.stream.download(status, self._status.address, _STATUS_BYTES)
            if job.pinned:
                self._download(job)
        except BaseException:
            self.stream.synchronise()  # whatever was queued must not outlive its buffers
            raise
        self.job = job

    def stages(self, job: Job, scratch: int) -> dict[Stage, Callable[[], None]]:
        """Each queues one part of the job that the slot has just finished, again."""
        return {
            "upload": partial(self._send, job),
            "compute": self._compute(job, scratch),
            "download": partial(self._download, job),
        }

    def finish(self) -> float:
        """Waits for the job in flight, and gives the seconds that its network took."""
        job = self.job
        assert job
        if not job.pinned and not job.is_abandoned:
            # A copy to ordinary memory blocks, so it waits until later work has been queued.
            self._download(job)
        self.stream.synchronise()
        if not math.isfinite(self._staged_status.view(_STATUS_BYTES).view(np.float32)[0]):
            job.overflowed = ()
            if not any(self._is_on_device(x) for tile in job.tiles for x in tile[:2]):
                job.overflowed = with_sources(job.tiles, unstaged(self._staged(job), self._info))
        seconds = self.computed.seconds_since(self._began)
        job.tiles, job.work, self.job = (), None, None
        return seconds

    def _compute(self, job: Job, scratch: int) -> Callable[[], None]:
        """What queues the network alone, on the image that is already on the device."""
        buffers = Buffers(self._image.address, self._result.address, self._status.address, scratch)
        # A graph holds addresses, so they are part of its key.
        key, graph = (job.shape, job.dtype, buffers), None
        if job.is_new_shape:
            work = job.work = self._plan.bind(self.stream, *key, once=True)
        else:
            if key not in self._graphs:
                self._graphs[key] = self._plan.bind(self.stream, *key, once=False), None
            work, graph = self._graphs[key]
            if work.capturable and not graph:
                graph = self.stream.capture(work.enqueue)
            del self._graphs[key]  # the latest goes last
            self._graphs[key] = work, graph
            self._keep_graphs(work.most_kept)

        def enqueue() -> None:
            self.stream.zero(buffers.status, _STATUS_BYTES)
            if graph:
                self.stream.launch(graph)
            else:
                work.enqueue()

        return enqueue

    def _upload(self, job: Job, size: int) -> None:
        sources = [tile.source for tile in job.tiles]
        if self._is_on_device(sources[0]):
            address, height = self._image.address, job.shape.height
            for plane in (p for source in sources for p in Planes.of(source, self._info).arrays):
                width = job.shape.width * plane.shape[2] * job.dtype.itemsize
                self.stream.copy_rows(Rows("DEVICE", address, width), Rows.of(plane), width, height)
                address += width * height
            return
        self._staged_image.reserve(size)
        stage(sources, self._staged(job), self._info)
        self._send(job)

    def _is_on_device(self, picture: object) -> bool:
        return isinstance(Planes.of(picture, self._info).arrays[0], DeviceArray)

    def _staged(self, job: Job) -> Pixels:
        size = job.shape.pixels * self._info.bands * job.dtype.itemsize
        return self._staged_image.view(size).view(job.dtype).reshape(*job.shape, self._info.bands)

    def _send(self, job: Job) -> None:
        self.stream.upload(self._image.address, self._staged(job))

    def _download(self, job: Job) -> None:
        """Crops the halos on the way, straight into the caller's array."""
        _, height, width = job.shape.scaled(self._info.scale)
        address = self._result.address
        for _, target, (rows, columns) in job.tiles:
            for plane in Planes.of(target, self._info).arrays:
                pixel = plane.shape[2] * job.dtype.itemsize
                first = address + (rows.start * width + columns.start) * pixel
                address += height * width * pixel
                if has_packed_rows(plane):
                    self.stream.download(plane, first, width * pixel)
                    continue
                # Some bands of an interleaved array, as the first-load check gives a planar model.
                packed = np.empty(plane.shape, job.dtype)
                self.stream.download(packed, first, width * pixel)
                self.stream.synchronise()
                plane[:] = packed

    def _keep_graphs(self, most: int) -> None:
        while len(self._graphs) > most:
            _, graph = self._graphs.pop(next(iter(self._graphs)))
            if graph:
                graph.close()
