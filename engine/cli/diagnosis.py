"""Tries each backend against a known answer, and says what any that fails is lacking."""

import multiprocessing
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np

from rs_engine import __version__
from rs_engine.config import DEFAULT_MIN_PSNR, Backend
from rs_engine.cuda import driver
from rs_engine.cuda.context import find_devices
from rs_engine.engine import Engine
from rs_engine.errors import BackendError, reported_as
from rs_engine.models.files import READY_MODELS
from rs_engine.pictures.metrics import psnr
from rs_engine.selection.registry import BACKENDS
from rs_engine.system import libraries

MODEL = "tiny"
KNOWN_ANSWER = READY_MODELS[MODEL].with_suffix(".answer.npz")

_FIRST_FOR_CUDA_13 = {"cuda-bindings": (13,), "onnxruntime-gpu": (1, 27), "tensorrt-cu13": (0,)}


def diagnose(say: Callable[[str], None]) -> bool:
    """Whether any backend works."""
    say(f"rs-engine {__version__}, Python {platform.python_version()}, {platform.platform()}")
    try:
        for gpu in find_devices("all"):
            say(f"GPU {gpu.ordinal}: {gpu.name}, sm_{gpu.capability}, {gpu.memory / 1e9:.0f} GB")
    except BackendError as error:
        say(f"GPU: {error}")
    verdicts = []
    for backend in BACKENDS:
        try:
            # In a process of its own, since a mismatched library can crash one.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                works, text = process.submit(verdict, backend).result()
        except BrokenProcessPool:
            works, text = False, _failure(backend, "it crashed")
        say(f"{backend}: {text}")
        verdicts.append(works)
    return any(verdicts)


def verdict(backend: Backend) -> tuple[bool, str]:
    try:
        with (
            reported_as(BackendError, "it cannot be loaded"),
            Engine(MODEL, backend=backend) as engine,
            np.load(KNOWN_ANSWER) as known,
        ):
            score = psnr(engine(known["question"]), known["answer"])
    except BackendError as error:
        return False, _failure(backend, str(error).removeprefix(f"cannot use {backend}: "))
    if score < DEFAULT_MIN_PSNR:
        return False, _failure(backend, f"it draws a wrong picture, {score:.1f} dB from the answer")
    closeness = "the known answer" if score == np.inf else f"{score:.0f} dB from the known answer"
    return True, f"works, in {engine.precision}, giving {closeness} ({_installed(backend)})"


def _failure(backend: Backend, cause: str) -> str:
    return f"fails: {'; '.join([*_faults(backend), cause])} ({_installed(backend)})"


def _installed(backend: Backend) -> str:
    versions = libraries.versions(name for group in BACKENDS[backend].packages for name in group)
    return ", ".join(f"{name} {version}" for name, version in versions.items()) or "no packages"


def _faults(backend: Backend) -> Iterator[str]:
    cuda = _drivers_cuda()
    for group in BACKENDS[backend].packages:
        found = libraries.versions(group)
        if not found:
            yield f"{' or '.join(group)} is missing"
        for name, version in found.items():
            numbers = libraries.release(version)
            if cuda and cuda < 13 and numbers >= _FIRST_FOR_CUDA_13.get(name, (1 << 30,)):
                yield f"{name} {version} is for CUDA 13, not {cuda}: use the cuda12 extra"
        if "onnxruntime-gpu" in found and libraries.versions(["onnxruntime"]):
            yield "onnxruntime and onnxruntime-gpu overwrite each other: reinstall only one"


def _drivers_cuda() -> int | None:
    try:
        return driver.version() // 1000
    except BackendError:
        return None
