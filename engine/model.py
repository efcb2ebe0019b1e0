"""A model: one ONNX graph and its description."""

from dataclasses import dataclass

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from rs_engine.model_info import ModelInfo


@dataclass(frozen=True)
class Model:
    proto: onnx.ModelProto
    info: ModelInfo

    def editable(self) -> ir.Model:
        return editable(self.proto)


def editable(proto: onnx.ModelProto) -> ir.Model:
    """A tidy copy for passes to change. It shares the weights with `proto`."""
    tidy = ir.passes.Sequential(
        common.RemoveInitializersFromInputsPass(), common.IdentityEliminationPass()
    )
    model = tidy(ir.from_proto(proto)).model
    model.ir_version = max(model.ir_version, 4)  # before 4, every weight had to be an input
    return model
