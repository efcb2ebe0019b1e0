"""What a speed run is asked for, and the contenders that this comes to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

from rs_bench.contenders import OURS, RIVALS, our_forms
from rs_bench.speed.frames import padded
from rs_bench.speed.ours import ours
from rs_bench.speed.rivals.onnxruntime import plain_onnxruntime
from rs_bench.speed.rivals.tensorrt import plain_tensorrt
from rs_bench.speed.timing import Ready
from rs_bench.subject import Subject
from rs_engine.config import EngineConfig, Precision
from rs_engine.cuda.context import Device
from rs_engine.errors import BackendError
from rs_engine.pixels import Pixels
from rs_engine.selection.registry import BACKENDS
from rs_engine.system.libraries import installed

Opening: TypeAlias = Callable[[Pixels], AbstractContextManager[Ready]]


@dataclass(frozen=True)
class Sweep:
    """All that a speed run is asked for. With no `gpu`, the rivals run on the CPU."""

    gpu: Device | None
    names: Sequence[str]
    sizes: Sequence[tuple[int, int]]  # width and height
    precisions: Sequence[Precision] = ()
    tiles: Sequence[int] = ()
    batches: Sequence[int] = ()
    slots: Sequence[int] = ()
    data: Path | None = None
    seconds: float = 0  # of steady state, for each figure
    cold: bool = False
    sustain: float = 0  # seconds
    deadline: float = float("inf")  # by time.monotonic; no row starts after it


@dataclass(frozen=True)
class Contender:
    name: str
    precision: Precision
    setting: str
    gpu: Device | None
    opening: Opening

    @property
    def label(self) -> str:
        return " ".join(filter(None, (self.name, self.precision, self.setting)))


def our_contenders(subject: Subject, sweep: Sweep) -> Iterator[Contender]:
    for backend, precision in our_forms(sweep.names, sweep.precisions):
        gpu = sweep.gpu if BACKENDS[backend].on_gpu else None
        # A CPU runs one tile at a time.
        axes = {
            "tile": sweep.tiles,
            **({"batch": sweep.batches, "slots": sweep.slots} if gpu else {}),
        }
        axes = {name: values for name, values in axes.items() if values}
        for values in product(*axes.values()):
            asked: dict[str, Any] = dict(zip(axes, values, strict=True))
            EngineConfig(**asked)  # refuses a bad value before anything is timed
            opening = partial(ours, subject, backend, precision, asked, gpu)
            setting = ", ".join(f"{name} {value}" for name, value in asked.items())
            yield Contender(f"{OURS} {backend}", precision, setting, gpu, opening)


def rivals(subject: Subject, sweep: Sweep) -> Iterator[Contender]:
    for key in [key for key in RIVALS if key in sweep.names]:
        forms: list[Precision] = ["fp16" if sweep.gpu else "fp32"]
        if key == "plain-tensorrt" and sweep.gpu:
            forms.append("int8")
        for form in forms:
            opening = partial(_rival, key, subject, form, sweep.gpu)
            yield Contender(RIVALS[key], form, "", sweep.gpu, opening)


def _rival(
    key: str, subject: Subject, precision: Precision, gpu: Device | None, frame: Pixels
) -> AbstractContextManager[Ready]:
    model = subject.model(precision)
    frame = padded(frame, model.info)
    if key == "onnxruntime":
        return plain_onnxruntime(model, gpu, frame)
    if key == "plain-tensorrt":
        return plain_tensorrt(model, gpu, frame)
    if subject.checkpoint is None or not installed("torch"):
        raise BackendError("it needs torch, and a checkpoint or a trained model's name")
    from rs_bench.speed.rivals.pytorch import pytorch

    return pytorch(subject.checkpoint, gpu, key == "compile", frame)
