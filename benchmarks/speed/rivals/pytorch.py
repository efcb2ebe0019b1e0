"""PyTorch at its best: channels-last, with cuDNN's search and FP16 on a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import torch

from rs_bench.speed.timing import Ready, Timer, wall_clock
from rs_engine.config import Precision
from rs_engine.cuda.context import Device
from rs_engine.errors import BackendError, reported_as
from rs_engine.pictures.patterns import as_bytes
from rs_engine.pixels import Pixels
from rs_export.checkpoints import load_generator
from rs_export.generators.folding import folded

_PRODUCT_SIDE = 8192


@contextmanager
def pytorch(checkpoint: Path, gpu: Device | None, compiled: bool, frame: Pixels) -> Iterator[Ready]:
    device, dtype = _device(gpu), torch.float16 if gpu else torch.float32
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        try:
            with reported_as(BackendError, "PyTorch failed"):
                module = folded(load_generator(checkpoint)).to(device, dtype)
                network: Callable[[torch.Tensor], torch.Tensor] = module.to(
                    memory_format=torch.channels_last
                )
                image = torch.tensor(frame[None], device=device).permute(0, 3, 1, 2) / 255
                image = image.to(dtype)
                if compiled:
                    torch.compiler.reset()  # after eight sizes it would fall back to eager
                    # Captured by hand below, which saves the copies that its own graphs make.
                    mode = "max-autotune-no-cudagraphs"
                    network = torch.compile(network, mode=mode, dynamic=False)

                def run() -> torch.Tensor:
                    return network(image)

                result = as_bytes(run()[0].permute(1, 2, 0).float().cpu().numpy())
                timer = _device_clock(_captured(run) if compiled else run) if gpu else None
            yield Ready(result, timer or wall_clock(run), timer)
        finally:
            torch.cuda.empty_cache()


def matrix_product(gpu: Device, precision: Precision) -> tuple[Timer, int]:
    """A large one on random values, and its operations."""
    shape, device = (2, _PRODUCT_SIDE, _PRODUCT_SIDE), _device(gpu)
    with reported_as(BackendError, "PyTorch failed"):
        if precision == "int8":
            left, right = torch.randint(-127, 128, shape, dtype=torch.int8, device=device)
        else:
            dtype = torch.float16 if precision == "fp16" else torch.float32
            left, right = torch.randn(shape, dtype=dtype, device=device)
        multiply = torch._int_mm if precision == "int8" else torch.mm
        multiply(left, right.T)
    return _device_clock(lambda: multiply(left, right.T)), 2 * _PRODUCT_SIDE**3


def _device(gpu: Device | None) -> str:
    if gpu is None:
        return "cpu"
    if not torch.cuda.is_available():
        raise BackendError("this build of PyTorch cannot use the GPU")
    torch.cuda.set_device(gpu.ordinal)
    return "cuda"


def _captured(run: Callable[[], object]) -> Callable[[], object]:
    graph = torch.cuda.CUDAGraph()
    # Our own thread reads the device's memory meanwhile.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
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
