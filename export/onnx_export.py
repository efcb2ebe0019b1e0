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
from rs_engine.errors import ModelError, reported_as
from rs_engine.graph.footprint import with_footprint
from rs_engine.graph.info import ModelInfo
from rs_engine.models.model import Model
from rs_engine.pictures.patterns import texture
from rs_engine.pixels import round_up
from rs_engine.selection.halo import measure_halo
from rs_engine.system.atomic import atomic_path
from rs_export.generators.base import CloudMasker, Generator
from rs_export.generators.folding import folded
from rs_export.generators.foreign import Foreign

OPSET = 19
_FIXED_SIDE = 192  # a whole number of the usual attention windows
_TOLERANCE = 0.1  # in 8-bit levels


def export(generator: Generator, checkpoint: Path, path: Path) -> ModelInfo:
    """Writes `path` only if the graph agrees with PyTorch. Batch, height and width are dynamic.

    A foreign network whose code cannot be traced so, as most transformers', takes one size.
    """
    with atomic_path(path) as draft:
        try:
            proto, size = _checked(generator, None), None
        except ModelError:
            if not isinstance(generator, Foreign):
                raise
            size = (round_up(_FIXED_SIDE, generator.size_multiple),) * 2
            proto = _checked(generator, size)
        halo, halo_error = _halo(generator, size)
        bands = generator.classes if isinstance(generator, CloudMasker) else generator.bands
        info = ModelInfo(
            scale=generator.scale,
            bands=generator.bands,
            output_bands=bands,
            task=generator.task,
            halo=halo,
            halo_error=round(halo_error, 3),
            size_multiple=generator.size_multiple,
            batches=size is None,
            fixed_size=size,
            provenance={
                "architecture": generator.architecture
                if isinstance(generator, Foreign)
                else type(generator).__name__,
                "checkpoint": checkpoint.name,
                "checkpoint_sha256": _digest(checkpoint),
            },
        )
        draft.write_bytes(Model(proto, with_footprint(proto, info)).to_bytes())
    return info


def _checked(generator: Generator, size: tuple[int, int] | None) -> onnx.ModelProto:
    with reported_as(ModelError, "the network cannot be exported"):
        proto = to_onnx(generator, size)
        _check_against_torch(proto, generator, size)
    return proto


def to_onnx(generator: Generator, fixed_size: tuple[int, int] | None = None) -> onnx.ModelProto:
    multiple = generator.size_multiple
    example = torch.zeros(2, generator.bands, 16 * multiple, 24 * multiple)
    example = torch.zeros(1, generator.bands, *fixed_size) if fixed_size else example
    sizes = [Dim(name, max=1 << 16) for name in ("height", "width")]
    sizes = [multiple * size if multiple > 1 else size for size in sizes]
    with _quiet_exporter():
        program = torch.onnx.export(
            generator if isinstance(generator, Foreign) else folded(generator),
            (example,),
            input_names=["input"],
            output_names=["output"],
            opset_version=OPSET,
            dynamic_shapes=None if fixed_size else ({0: "batch", 2: sizes[0], 3: sizes[1]},),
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


def _halo(generator: Generator, fixed_size: tuple[int, int] | None) -> tuple[int, float]:
    if isinstance(generator, CloudMasker):
        return generator.halo, 0
    return measure_halo(
        lambda picture: generator.run(picture).clip(0, 1),
        generator.bands,
        generator.size_multiple,
        fixed_size,
    )


def _digest(checkpoint: Path) -> str:
    return hashlib.sha256(checkpoint.read_bytes()).hexdigest()


def _check_against_torch(
    proto: onnx.ModelProto, generator: Generator, fixed_size: tuple[int, int] | None
) -> None:
    session = open_session(proto.SerializeToString(), CPU_PROVIDER)
    for batch, height, width in ((3, 13, 21), (1, 1, 1))[bool(fixed_size) :]:
        size = fixed_size or (height * generator.size_multiple, width * generator.size_multiple)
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
