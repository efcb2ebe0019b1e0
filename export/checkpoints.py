"""Reads a checkpoint into a generator without running any code that it holds, and writes one."""

import logging
import pickle
from pathlib import Path

import safetensors.torch
import torch

from rs_engine.errors import ModelError, reported_as
from rs_engine.pictures.metrics import faithfulness
from rs_engine.pictures.patterns import texture
from rs_engine.pixels import round_up
from rs_engine.system.atomic import atomic_path
from rs_engine.system.libraries import installed
from rs_export.generators.architectures import ARCHITECTURES
from rs_export.generators.base import Generator, State
from rs_export.generators.foreign import Foreign
from rs_export.generators.rrdb import OUR_SCALE, Rrdb
from rs_export.published import with_our_names

_log = logging.getLogger(__name__)

FORMAT_VERSION = 1
# How well the output, averaged back down, matches the input, in dB.
_UNFAITHFUL, _FAITHFUL = 18.0, 30.0


def save_generator(generator: Generator, path: Path, notes: dict[str, str]) -> None:
    """Kernels are stored in FP16, which halves the file and moves no pixel by a level."""
    state = {
        name: (tensor.half() if tensor.ndim == 4 else tensor).cpu().contiguous()
        for name, tensor in generator.state_dict().items()
    }
    metadata = notes | {"format_version": str(FORMAT_VERSION)}
    if isinstance(generator, Rrdb):
        metadata["residual_scale"] = str(generator.residual_scale)
    with atomic_path(path) as draft:
        draft.write_bytes(safetensors.torch.save(state, metadata))


def load_generator(path: Path, residual_scale: float | None = None) -> Generator:
    """The architecture is read from the tensors, and every one of them must find its place."""
    state, metadata = read_tensors(path)
    with reported_as(ModelError, f"the metadata in {path} is damaged"):
        if int(metadata.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
            raise ModelError(f"{path} comes from a later release: upgrade rs-engine")
        if residual_scale is None and "residual_scale" in metadata:
            residual_scale = float(metadata["residual_scale"])
    if not all(tensor.isfinite().all() for tensor in state.values()):
        raise ModelError(f"{path} holds NaN or infinite weights: its training diverged")

    generator = _build(path, state, residual_scale)
    if generator.task != "upscale" or _faithfulness(generator) >= _UNFAITHFUL:
        return generator
    if isinstance(generator, Rrdb) and residual_scale is None:
        # The tensors of the two kinds look alike, but only the right scale draws the picture.
        ours = _build(path, state, OUR_SCALE)
        if _faithfulness(ours) >= _FAITHFUL:
            _log.warning("%s states no residual scale; using %s, which fits it", path, OUR_SCALE)
            return ours
    _log.warning("the output of %s does not resemble its input: is it trained?", path)
    return generator


def read_tensors(path: Path) -> tuple[State, dict[str, str]]:
    """A state dict, and the file's metadata."""
    if not path.is_file():
        raise ModelError(f"there is no checkpoint {path}")
    metadata: dict[str, str] = {}
    with reported_as(ModelError, f"{path} is not a readable checkpoint"):
        if path.suffix.lower() == ".safetensors":
            with safetensors.safe_open(path, "pt") as file:
                content, metadata = file.get_tensors(), file.metadata() or {}
        else:
            try:
                content = torch.load(path, "cpu", weights_only=True)
            except pickle.UnpicklingError as error:
                raise ModelError(
                    f"{path} is damaged or holds more than tensors, and its code is never run: "
                    "save the state dict alone"
                ) from error
    for wrapper in ("params_ema", "params", "state_dict", "model_state_dict", "model"):
        if isinstance(content, dict) and wrapper in content:
            content = content[wrapper]
    if not isinstance(content, dict) or not all(
        isinstance(key, str) and isinstance(value, torch.Tensor) for key, value in content.items()
    ):
        raise ModelError(f"{path} does not hold a state dict: save the network's alone")
    return content, metadata


def _build(path: Path, state: State, residual_scale: float | None) -> Generator:
    """One of our own architectures if the tensors fit it, since every backend runs those."""
    try:
        return _build_ours(path, with_our_names(state), residual_scale)
    except ModelError as error:
        if not installed("spandrel"):
            raise ModelError(f"{error}. For other networks, install rs-engine[foreign]") from error
        with reported_as(ModelError, f"{error}. Nor does spandrel know it"):
            return Foreign.shaped_like(state)


def _build_ours(path: Path, state: State, residual_scale: float | None) -> Generator:
    unknown = (
        f"{path} is not a whole network from rs-train, an RRDB (ESRGAN, Real-ESRGAN) "
        "or a compact one (SRVGGNetCompact, PReLU)"
    )
    kind = next((kind for kind in ARCHITECTURES.values() if kind.signature in state), None)
    if kind is None:
        raise ModelError(unknown)
    with reported_as(ModelError, unknown), torch.device("meta"):
        if kind is Rrdb and residual_scale is not None:
            generator: Generator = Rrdb.shaped_like(state, residual_scale)
        else:
            generator = kind.shaped_like(state)
        generator.load_state_dict(state, assign=True)
    return generator.float().eval().requires_grad_(False)


def _faithfulness(generator: Generator) -> float:
    side = round_up(32, generator.size_multiple)
    picture = texture(side, side, generator.bands)
    return faithfulness(picture, generator.run(picture).clip(0, 1))
