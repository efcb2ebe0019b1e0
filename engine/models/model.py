"""A model: one ONNX graph and its description.

The ONNX libraries take longer to import than a small image takes to upscale, so a model from a
file is not parsed until its graph is needed.
"""

import hashlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rs_engine.config import Precision
from rs_engine.graph.info import METADATA_KEY, ModelInfo
from rs_engine.system import cache

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir


class Model:
    def __init__(self, proto: "onnx.ModelProto", info: ModelInfo) -> None:
        self._proto, self.info = proto, info

    @property
    def proto(self) -> "onnx.ModelProto":
        return self._proto

    @cached_property
    def precision(self) -> Precision:
        """The one that the graph is written in."""
        from onnx import TensorProto

        graph = self.proto.graph
        if any(node.op_type == "DequantizeLinear" for node in graph.node):
            return "int8"
        half = graph.input[0].type.tensor_type.elem_type == TensorProto.FLOAT16
        return "fp16" if half else "fp32"

    @cached_property
    def digest(self) -> str:
        return digest(self.proto.SerializeToString())

    def editable(self) -> "ir.Model":
        from rs_engine.graph.editing import editable

        return editable(self.proto)

    def changed(self, change: Callable[["ir.Model"], None]) -> "Model":
        from rs_engine.graph.editing import finished

        copy = self.editable()
        change(copy)
        return Model(finished(copy), self.info)

    def derived(self, name: str, build: Callable[[], bytes]) -> bytes:
        """What graph passes make of it. A stored model keeps that in the cache."""
        return build()

    def to_bytes(self) -> bytes:
        """The ONNX file, with the description in its metadata."""
        described = {METADATA_KEY: self.info.to_json()}
        return self.changed(lambda m: m.metadata_props.update(described)).proto.SerializeToString()


class StoredModel(Model):
    """The content of a whole ONNX file that has been read before."""

    def __init__(self, content: bytes, digest: str, info: ModelInfo, precision: Precision) -> None:
        self._content, self.digest, self.info, self.precision = content, digest, info, precision

    @cached_property
    def proto(self) -> "onnx.ModelProto":
        import onnx

        return onnx.load_from_string(self._content)

    def derived(self, name: str, build: Callable[[], bytes]) -> bytes:
        passes = cache.fingerprint(Path(__file__).parents[1] / "graph")
        return cache.cached([name, passes, self.digest, self.info.to_json()], build)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
