"""The model under test, in each form that a contender needs."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rs_export
from rs_engine import Engine
from rs_engine.config import Backend, Precision
from rs_engine.errors import BackendError, InputError, ModelError, reported_as
from rs_engine.models.files import READY_MODELS
from rs_engine.models.model import Model, digest
from rs_engine.selection.loading import load_model
from rs_engine.system import cache
from rs_export.catalogue import CATALOGUE

_CHECKPOINT_SUFFIXES = (".safetensors", ".pth", ".pt")


@dataclass(frozen=True)
class Subject:
    """A model as ONNX, and its INT8 form and its checkpoint where it has them."""

    name: str
    onnx: Path
    int8: str | Path | None  # a ready model's name, or a file
    checkpoint: Path | None

    def source(self, precision: Precision) -> str | Path:
        source = self.int8 if precision == "int8" else self.onnx
        if source is None:
            raise BackendError("it needs --tiles to calibrate on, or --int8")
        return source.absolute() if isinstance(source, Path) else source

    def model(self, precision: Precision = "auto") -> Model:
        return load_model(self.source(precision), precision)

    def engine(self, backend: Backend, precision: Precision, **options: Any) -> Engine:
        return Engine(self.source(precision), backend=backend, precision=precision, **options)


@contextmanager
def each_prepared(
    models: Sequence[str], tiles: Path | None, int8: Path | None
) -> Iterator[list[Subject]]:
    if int8 and len(models) > 1:
        raise InputError("--int8 goes with one --model")
    with ExitStack() as stack:
        yield [stack.enter_context(prepared(model, tiles, int8)) for model in dict.fromkeys(models)]


@contextmanager
def prepared(
    model: str, tiles: Path | None, int8: Path | None, *, may_be_int8: bool = False
) -> Iterator[Subject]:
    """Exports and calibrates whatever is not at hand, into a temporary folder."""
    checkpoint = CATALOGUE[model].weights if model in CATALOGUE else None
    if Path(model).suffix.lower() in _CHECKPOINT_SUFFIXES:
        checkpoint = Path(model)
    with tempfile.TemporaryDirectory() as folder:
        path = READY_MODELS.get(model, Path(model))
        if checkpoint and model not in READY_MODELS:
            path = Path(folder, f"{checkpoint.stem}.onnx")
            _export(checkpoint, path)
        if load_model(path).precision == "int8":
            if not may_be_int8:
                raise InputError(f"{model} is INT8: give it as --int8, and its source as --model")
            int8 = path
        if tiles and not int8:
            int8 = Path(folder, "int8.onnx")
            _calibrate(path, tiles, int8)
        ready = model if model in READY_MODELS else None
        yield Subject(Path(model).name, path, int8 or ready, checkpoint)


def _export(checkpoint: Path, path: Path) -> None:
    from rs_export.checkpoints import load_generator
    from rs_export.onnx_export import export

    def exported() -> bytes:
        export(load_generator(checkpoint), checkpoint, path)
        return path.read_bytes()

    with reported_as(ModelError, f"there is no checkpoint {checkpoint}"):
        key = ["exported", checkpoint.name, digest(checkpoint.read_bytes())]
    source = cache.fingerprint(Path(rs_export.__file__).parent)
    path.write_bytes(cache.cached([*key, source], exported))


def _calibrate(source: Path, tiles: Path, path: Path) -> None:
    from rs_calib.build import build
    from rs_calib.serving import Settings
    from rs_calib.tiles import choose_tiles

    model = load_model(source)
    chosen = choose_tiles(tiles, model.info)
    path.write_bytes(build(model, Settings("int8", backend="cpu"), chosen).model.to_bytes())
