"""Where training runs, in what precision, and with which other processes under torchrun."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    rank: int = 0
    processes: int = 1

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def place(self, pictures: Tensor) -> Tensor:
        """8-bit pictures, as floats in [0, 1] on the device."""
        placed = pictures.to(self.device, non_blocking=True, memory_format=torch.channels_last)
        return placed / 255

    def average(self, tensors: list[Tensor]) -> None:
        """Averages tensors over the processes.

        In place, over the processes. DistributedDataParallel cannot do a gradient penalty.
        """
        if self.processes > 1:
            joined = torch.cat([tensor.flatten() for tensor in tensors]) / self.processes
            distributed.all_reduce(joined)
            parts = joined.split([tensor.numel() for tensor in tensors])  # type: ignore[no-untyped-call]
            for tensor, part in zip(tensors, parts, strict=True):
                tensor.copy_(part.view(tensor.shape))

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "the CPU"
        together = f", {self.processes} processes" if self.processes > 1 else ""
        return f"{name} in {str(self.dtype).removeprefix('torch.')}{together}"


@cache
def has_bf16(device: torch.device) -> bool:
    """In its own circuits: emulated BF16 is many times slower than FP32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


@contextmanager
def find_hardware() -> Iterator[Hardware]:
    if torch.cuda.is_available():
        device, dtype = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))), torch.float16
        torch.cuda.set_device(device)
        torch.backends.cudnn.deterministic = True  # so that a resumed run repeats exactly
    else:
        device, dtype = torch.device("cpu"), torch.float32
        torch.set_flush_denormal(True)  # a clipped critic's gradients would crawl otherwise
    dtype = torch.bfloat16 if has_bf16(device) else dtype
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Hardware(device, dtype)
        return
    distributed.init_process_group()
    try:
        yield Hardware(device, dtype, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
