"""Who can be measured, and who is by default."""

from collections.abc import Collection

from rs_engine.config import Backend, Precision
from rs_engine.selection import registry
from rs_engine.selection.registry import BACKENDS

OURS = "rs-engine"
RIVALS = {
    "eager": "PyTorch eager",
    "compile": "torch.compile",
    "onnxruntime": "ONNX Runtime",
    "plain-tensorrt": "TensorRT",
}


def our_forms(
    names: Collection[str], precisions: Collection[Precision] = ()
) -> list[tuple[Backend, Precision]]:
    """Each backend in its usual precisions, unless some are named."""
    chosen = [backend for backend in BACKENDS if backend in names]
    return [(backend, form) for backend in chosen for form in precisions or _usual(backend)]


def default_names(on_gpu: bool) -> list[str]:
    return [*registry.names(on_gpu=on_gpu), *RIVALS]


def _usual(backend: Backend) -> list[Precision]:
    """The precisions that a backend is timed in. On a GPU, FP32 is only a fallback."""
    entry = BACKENDS[backend]
    return [form for form in entry.precisions if form != "fp32" or not entry.on_gpu]
