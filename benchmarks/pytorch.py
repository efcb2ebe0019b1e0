"""PyTorch at its best, on the same weights: channels-last, and FP16 on a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import torch

from rs_bench.measurement import Contender, Scope, Timer, wall_clock
from rs_engine.errors import BackendError, reported_as
from rs_engine.patterns import as_bytes
from rs_engine.pixels import Pixels
from rs_export.checkpoints import load_generator


@contextmanager
def pytorch(
    checkpoint: Path, frame: Pixels, on_gpu: bool, *, compiled: bool
) -> Iterator[Contender]:
    """Only the network is timed: converting to and from 8 bits is left out, in its favour."""
    network, image = _prepare(checkpoint, frame, on_gpu, torch.float16 if on_gpu else torch.float32)
    if compiled:
        # Captured by hand below, which saves the copies that its own graphs make.
        network = torch.compile(network, mode="max-autotune-no-cudagraphs", dynamic=False)

    def run() -> torch.Tensor:
        return network(image)

    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        with reported_as(BackendError, "PyTorch failed"):
            result = _as_pixels(run())
        timers: dict[Scope, Timer] = {"host to host": wall_clock(run)}
        if on_gpu:
            timers = {"on the device": _device_clock(_captured(run) if compiled else run)}
        name = "torch.compile" if compiled else "PyTorch eager"
        yield Contender(name, "fp16" if on_gpu else "fp32", timers, result)
    torch.cuda.empty_cache()


def fp32_result(checkpoint: Path, frame: Pixels, on_gpu: bool) -> Pixels:
    network, image = _prepare(checkpoint, frame, on_gpu, torch.float32)
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        result = _as_pixels(network(image))
    torch.cuda.empty_cache()
    return result


def _prepare(
    checkpoint: Path, frame: Pixels, on_gpu: bool, dtype: torch.dtype
) -> tuple[Callable[[torch.Tensor], torch.Tensor], torch.Tensor]:
    if on_gpu and not torch.cuda.is_available():
        raise BackendError("this build of PyTorch cannot use the GPU")
    device = "cuda" if on_gpu else "cpu"
    network = load_generator(checkpoint).to(device, dtype)
    network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    image = (torch.tensor(frame[None], device=device) / 255).to(dtype).permute(0, 3, 1, 2)
    return network, image


def _as_pixels(result: torch.Tensor) -> Pixels:
    return as_bytes(result[0].permute(1, 2, 0).float().cpu().numpy())


def _captured(run: Callable[[], object]) -> Callable[[], object]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph.replay


def _device_clock(run: Callable[[], object]) -> Timer:
    def timer(repeats: int) -> list[float]:
        marks = [torch.Event("cuda", enable_timing=True) for _ in range(repeats + 1)]
        marks[0].record()
        for mark in marks[1:]:
            run()
            mark.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in pairwise(marks)]

    return timer
