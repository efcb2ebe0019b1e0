"""Compiles kernel variants to cubins. It needs no GPU, and leaves Triton's driver alone."""

import importlib
import importlib.metadata
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from rs_engine.backends.fused.variant import ELEMENT_TYPES, Parameter, TensorMap, Variant
from rs_engine.cache import cached, fingerprint
from rs_engine.cuda.kernel import Binary
from rs_engine.errors import BackendError

# Launches lay out their arguments as this release does.
TRITON_RELEASE = "3.6."


def compile_variant(variant: Variant, capability: int) -> Binary:
    entry = cached([toolchain(), variant.key, str(capability)], lambda: _build(variant, capability))
    header, cubin = entry.split(b"\n", 1)
    return Binary(cubin=cubin, **json.loads(header))


@cache
def toolchain() -> str:
    try:
        version = importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError as error:
        raise BackendError("Triton is not installed: install the cuda12 or cuda13 extra") from error
    if not version.startswith(TRITON_RELEASE):
        raise BackendError(f"it needs Triton {TRITON_RELEASE}x, not {version}")
    return version + fingerprint(Path(__file__).parent)


def _build(variant: Variant, capability: int) -> bytes:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.experimental.gluon._runtime import GluonASTSource

    module = importlib.import_module(f"{__package__}.kernels.{variant.module}")
    function = getattr(module, variant.function)
    signature = {name: _spell(parameter) for name, parameter in variant.parameters.items()}
    source = (GluonASTSource if function.is_gluon() else ASTSource)(
        function,
        signature | dict.fromkeys(variant.constants, "constexpr"),
        variant.constants,
        {path: [["tt.divisibility", 16]] for path in _pointers(list(variant.parameters.values()))},
    )
    try:
        target = GPUTarget("cuda", capability, 32)
        kernel = triton.compile(source, target=target, options=variant.options | {"enable_fp_fusion": True})
    except (triton.TritonError, RuntimeError) as error:
        raise BackendError(f"Triton cannot compile for sm_{capability}: {error}") from error
    facts = kernel.metadata
    header = {"name": facts.name, "warps": facts.num_warps, "shared_bytes": facts.shared}
    return json.dumps(header).encode() + b"\n" + bytes(kernel.kernel)


def _spell(parameter: Parameter) -> Any:
    from triton.experimental.gluon.language import NVMMASharedLayout

    if isinstance(parameter, list):
        return tuple(map(_spell, parameter))
    if isinstance(parameter, TensorMap):
        box, itemsize = parameter
        layout = NVMMASharedLayout(itemsize * box[-1], 8 * itemsize, len(box))
        return f"tensordesc<{ELEMENT_TYPES[itemsize]}[{','.join(map(str, box))}],{layout!r}>"
    return parameter


def _pointers(parameters: list[Parameter]) -> Iterator[tuple[int, ...]]:
    for i, parameter in enumerate(parameters):
        if isinstance(parameter, list):
            yield from ((i, *path) for path in _pointers(parameter))
        elif isinstance(parameter, str) and parameter.startswith("*"):
            yield (i,)
