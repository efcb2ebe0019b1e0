"""Compiles kernel variants to cubins. It needs no GPU, and leaves Triton's driver alone."""

import importlib
import json
import re
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rs_engine.backends.fused.launch.variant import ELEMENT_TYPES, Parameter, TensorMap, Variant
from rs_engine.cuda.kernel import Binary
from rs_engine.errors import BackendError
from rs_engine.system import cache, libraries

_OLDEST_TRITON = (3, 6)
# Triton would assemble these with CUDA 13, whose cubins a driver before 580 refuses.
_ALSO_IN_CUDA_12 = (90, 100, 103, 120, 121)
_CUDA_12_PTX = 87
_PARAMETER = re.compile(r"\.param .*?\.[bfsu](\d+) .*?_param_\d+(?:\[(\d+)\])?")
_assembling = threading.Lock()


def source_fingerprint() -> str:
    """A digest of this backend's source: the kernels, the lowering and the launches."""
    return cache.fingerprint(Path(__file__).parent)


def compile_all(
    variants: Iterable[Variant], capability: int, *, keep: bool = False
) -> dict[str, Binary]:
    """Each variant's binary by its key, from the cache or else compiled on all cores.

    A cubin serves whichever Triton made it, so the cache can be taken to a machine with none.
    `keep` spares them from eviction.
    """
    wanted = {variant.key: variant for variant in variants}
    keys = {key: ["kernel", source_fingerprint(), key, str(capability)] for key in wanted}
    entries = {key: entry for key in wanted if (entry := cache.read(keys[key]))}
    for key in entries if keep else ():
        cache.write(keys[key], entries[key], keep=True)
    if missing := [key for key in wanted if key not in entries]:
        with _toolchain(capability) as options, ThreadPoolExecutor(libraries.cores()) as pool:
            build = partial(_build, capability=capability, options=options)
            for key, entry in zip(
                missing, pool.map(build, (wanted[k] for k in missing)), strict=True
            ):
                cache.write(keys[key], entry, keep=keep)
                entries[key] = entry
    parts = {key: entry.split(b"\n", 1) for key, entry in entries.items()}
    return {key: Binary(cubin=cubin, **json.loads(head)) for key, (head, cubin) in parts.items()}


@contextmanager
def _toolchain(capability: int) -> Iterator[dict[str, object]]:
    """Checks Triton and picks its assembler. It gives the options that every kernel takes."""
    version = libraries.versions(["triton"]).get("triton")
    if not version or libraries.release(version) < _OLDEST_TRITON:
        raise BackendError(
            f"its kernels are not compiled yet, and Triton is {version or 'not installed'}: "
            f"install the cuda12 or cuda13 extra, or copy the cache from a machine that has run "
            f"rs-build --backend fused --target sm{capability}"
        )
    from triton import knobs

    options: dict[str, object] = {"enable_fp_fusion": True}
    with _assembling, knobs.nvidia.scope():
        if capability in _ALSO_IN_CUDA_12 and knobs.nvidia.ptxas_blackwell.version >= "13":
            knobs.nvidia.ptxas_blackwell = knobs.nvidia.ptxas.path
            options["ptx_version"] = _CUDA_12_PTX + (capability in (103, 121))
        yield options


def compiled(variant: Variant, capability: int, options: dict[str, object]) -> Any:
    """Triton's compiled kernel, with its PTX and its cubin."""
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
    target = GPUTarget("cuda", capability, 32)
    return triton.compile(source, target=target, options=options | variant.options)


def _build(variant: Variant, capability: int, options: dict[str, object]) -> bytes:
    try:
        kernel = compiled(variant, capability, options)
    except Exception as error:  # its errors share no base class, and quote the source at length
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        said = str(cause).strip().rpartition("\n")[2]
        raise BackendError(
            f"Triton cannot compile {variant.module} for sm_{capability}: {said}"
        ) from error
    facts, entry = kernel.metadata, kernel.asm["ptx"].partition(".entry")[2].partition(")")[0]
    if facts.global_scratch_size or facts.profile_scratch_size:
        raise BackendError(f"this Triton gives {variant.module} scratch memory, which it never had")
    header = {
        "name": facts.name,
        "warps": facts.num_warps,
        "shared_bytes": facts.shared,
        "parameter_sizes": [int(bits) // 8 * int(n or 1) for bits, n in _PARAMETER.findall(entry)],
    }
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
