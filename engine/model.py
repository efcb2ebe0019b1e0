"""A model: one ONNX graph and its description."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from rs_engine.model_info import METADATA_KEY, ModelInfo
from rs_engine.options import Precision


@dataclass(frozen=True)
class Model:
    proto: onnx.ModelProto
    info: ModelInfo

    @cached_property
    def precision(self) -> Precision:
        """The one that the graph is written in."""
        graph = self.proto.graph
        if any(node.op_type == "DequantizeLinear" for node in graph.node):
            return "int8"
        half = graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
        return "fp16" if half else "fp32"

    @cached_property
    def digest(self) -> str:
        return digest(self.proto)

    def editable(self) -> ir.Model:
        return editable(self.proto)

    def changed(self, change: Callable[[ir.Model], None]) -> "Model":
        copy = self.editable()
        change(copy)
        return Model(finished(copy), self.info)

    def to_bytes(self) -> bytes:
        """The ONNX file, with the description in its metadata."""
        copy = self.editable()
        copy.metadata_props[METADATA_KEY] = self.info.to_json()
        return finished(copy).SerializeToString()


def digest(proto: onnx.ModelProto) -> str:
    return hashlib.sha256(proto.SerializeToString()).hexdigest()


def editable(proto: onnx.ModelProto) -> ir.Model:
    """A tidy copy for passes to change. It shares the weights with `proto`."""
    tidy = ir.passes.Sequential(
        common.RemoveInitializersFromInputsPass(), common.IdentityEliminationPass()
    )
    model = tidy(ir.from_proto(proto)).model
    model.ir_version = max(model.ir_version, 4)  # before 4, every weight had to be an input
    return model


def finished(model: ir.Model) -> onnx.ModelProto:
    """Drops what passes have left unused."""
    tidy = ir.passes.Sequential(common.RemoveUnusedNodesPass(), common.NameFixPass())
    return ir.to_proto(tidy(model).model)
