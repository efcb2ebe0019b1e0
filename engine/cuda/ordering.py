"""Orders our streams with a caller's, which may belong to another context, as PyCUDA's do."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from rs_engine.cuda import driver
from rs_engine.cuda.context import Device
from rs_engine.cuda.stream import Event, Stream
from rs_engine.errors import BackendError, InputError


class CallerStream:
    """A stream that belongs to the host program.

    `address` is of memory that the caller uses on it. Used with our context current.
    """

    def __init__(self, handle: int, address: int, device: Device) -> None:
        self._handle, attributes = handle, driver.bindings().CUpointer_attribute
        try:
            ordinal, self._context = (
                driver.call(
                    "cuPointerGetAttribute",
                    getattr(attributes, f"CU_POINTER_ATTRIBUTE_{name}"),
                    address,
                )
                for name in ("DEVICE_ORDINAL", "CONTEXT")
            )
        except BackendError as error:
            raise InputError(f"the GPU array does not point at a GPU's memory ({error})") from error
        if ordinal != device.ordinal:
            raise InputError(f"the array is on GPU {ordinal}, and the engine on {device.ordinal}")

    def precede(self, streams: Sequence[Stream]) -> None:
        """What is on it so far comes before whatever they are given next."""
        with self._in_its_context():
            event = Event()  # an event is recorded only in the context that made it
        with closing(event):
            with self._in_its_context():
                driver.call("cuEventRecord", event.handle, self._handle)
            for stream in streams:
                stream.wait_for(event)

    def follow(self, streams: Sequence[Stream]) -> None:
        for stream in streams:
            with closing(Event()) as event:
                stream.record(event)
                with self._in_its_context():
                    driver.call("cuStreamWaitEvent", self._handle, event.handle, 0)

    @contextmanager
    def _in_its_context(self) -> Iterator[None]:
        if not int(self._context):  # memory from a stream-ordered pool, which the primary uses
            yield
            return
        driver.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            driver.call("cuCtxPopCurrent")
