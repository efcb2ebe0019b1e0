"""Turns a generator into one checked, self-describing ONNX file."""

import hashlib
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript.optimizer import optimize
from torch.export import Dim

from rs_engine.backends.onnxruntime import CPU_PROVIDER, open_session
from rs_engine.errors import ModelError
from rs_engine.graph.footprint import with_footprint
from rs_engine.graph.info import ModelInfo
from rs_engine.models.model import Model
from rs_engine.pictures.patterns import texture
from rs_engine.selection.halo import measure_halo
from rs_engine.system.atomic import atomic_path
from rs_export.generators.base import CloudMasker, Generator
from rs_export.generators.folding import folded

OPSET = 19
_TOLERANCE = 0.1  # in 8-bit levels


def export(generator: Generator, checkpoint: Path, path: Path) -> ModelInfo:
    """Writes `path` only if the graph agrees with PyTorch. Batch, height and width are dynamic."""
    with atomic_path(path) as draft:
        proto = to_onnx(generator)
        _check_against_torch(proto, generator)
        halo, halo_error = _halo(generator)
        bands = generator.classes if isinstance(generator, CloudMasker) else generator.bands
        info = ModelInfo(
            scale=generator.scale,
            bands=generator.bands,
            output_bands=bands,
            task=generator.task,
            halo=halo,
            halo_error=round(halo_error, 3),
            size_multiple=generator.size_multiple,
            provenance={
                "architecture": type(generator).__name__,
                "checkpoint": checkpoint.name,
                "checkpoint_sha256": _digest(checkpoint),
            },
        )
        draft.write_bytes(Model(proto, with_footprint(proto, info)).to_bytes())
    return info


def was_exported_from(path: Path, checkpoint: Path) -> bool:
    """If so, exporting over it loses nothing."""
    return _digest(checkpoint).encode() in path.read_bytes()


def to_onnx(generator: Generator) -> onnx.ModelProto:
    multiple = generator.size_multiple
    example = torch.zeros(2, generator.bands, 16 * multiple, 24 * multiple)
    sizes = [Dim(name, max=1 << 16) for name in ("height", "width")]
    sizes = [multiple * size if multiple > 1 else size for size in sizes]
    with _quiet_exporter():
        program = torch.onnx.export(
            folded(generator),
            (example,),
            input_names=["input"],
            output_names=["output"],
            opset_version=OPSET,
            dynamic_shapes=({0: "batch", 2: sizes[0], 3: sizes[1]},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model
    # The exporter leaves larger constants unfolded, and backends want plain weights.
    optimize(model, input_size_limit=1 << 16)
    ClearMetadataAndDocStringPass()(model)  # the exporter notes this machine's source paths
    graph = model.graph
    for value in (*graph.inputs, *graph.initializers.values(), *(n.outputs[0] for n in graph)):
        value.metadata_props.clear()
    return ir.to_proto(model)


def _halo(generator: Generator) -> tuple[int, float]:
    if isinstance(generator, CloudMasker):
        return generator.halo, 0
    return measure_halo(
        lambda picture: generator.run(picture).clip(0, 1), generator.bands, generator.size_multiple
    )


def _digest(checkpoint: Path) -> str:
    return hashlib.sha256(checkpoint.read_bytes()).hexdigest()


def _check_against_torch(proto: onnx.ModelProto, generator: Generator) -> None:
    session = open_session(proto.SerializeToString(), CPU_PROVIDER)
    for batch, height, width in ((3, 13, 21), (1, 1, 1)):
        size = (height * generator.size_multiple, width * generator.size_multiple)
        pictures = np.stack([texture(*size, generator.bands, seed) for seed in range(batch)])
        expected = np.stack([generator.run(picture) for picture in pictures])
        (actual,) = session.run(None, {"input": pictures.transpose(0, 3, 1, 2)})
        error = 255 * np.abs(actual.transpose(0, 2, 3, 1) - expected).max()
        if not error <= _TOLERANCE * max(1, np.abs(expected).max()):
            raise ModelError(
                f"the exported graph is {error:.2f} levels from PyTorch: nothing written"
            )


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of its own deprecations, and of optional packages that no generator needs."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    finally:
        logger.setLevel(level)
