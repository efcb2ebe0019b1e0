"""The backends by name. It imports none of them until one is opened."""

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rs_engine.config import Precision
from rs_engine.errors import BackendError

if TYPE_CHECKING:
    from rs_engine.backends.contract import Candidate, PlanRequest


@dataclass(frozen=True)
class BackendEntry:
    """All that selection, --diagnose and the benchmarks know of a backend."""

    module: str  # it has `candidates`, as backends/contract.py describes
    packages: tuple[tuple[str, ...], ...]  # it needs one distribution from each group
    precisions: tuple[Precision, ...]
    on_gpu: bool = True

    def candidates(self, request: "PlanRequest") -> "list[Candidate]":
        if request.precision not in self.precisions:
            *others, last = self.precisions
            listed = " or ".join(filter(None, (", ".join(others), last)))
            raise BackendError(f"it runs in {listed}, not {request.precision}")
        found: list[Candidate] = importlib.import_module(self.module).candidates(request)
        return found


_BINDINGS = ("cuda-bindings",)
_TENSORRT = ("tensorrt", "tensorrt-cu12", "tensorrt-cu13", "tensorrt-rtx")

# In the order that `auto` prefers, among those for the same hardware.
BACKENDS = {
    "cpu": BackendEntry(
        "rs_engine.backends.cpu",
        (("openvino", "onnxruntime", "onnxruntime-gpu"),),
        ("fp32", "bf16", "int8"),
        on_gpu=False,
    ),
    "fused": BackendEntry(
        "rs_engine.backends.fused.plan", (_BINDINGS, ("triton",)), ("fp16", "int8")
    ),
    "tensorrt": BackendEntry(
        "rs_engine.backends.tensorrt.plan",
        (_BINDINGS, ("polygraphy",), _TENSORRT),
        ("fp32", "fp16", "int8"),
    ),
    "cuda": BackendEntry(
        "rs_engine.backends.onnxruntime_cuda", (_BINDINGS, ("onnxruntime-gpu",)), ("fp32", "fp16")
    ),
}


def names(*, on_gpu: bool) -> list[str]:
    return [name for name, entry in BACKENDS.items() if entry.on_gpu == on_gpu]


def packages() -> list[str]:
    """Every distribution that any backend may use."""
    groups = (group for entry in BACKENDS.values() for group in entry.packages)
    return list(dict.fromkeys(name for group in groups for name in group))
