"""The exported graph and its input, as the ONNX rivals take them."""

from functools import partial

import numpy as np
import onnx_ir as ir

from rs_engine.errors import BackendError
from rs_engine.graph.names import IMAGE, RESULT
from rs_engine.graph.precision import retype
from rs_engine.models.model import Model
from rs_engine.pictures.patterns import as_bytes
from rs_engine.pixels import Pixels


def plain_graph(model: Model, floats: ir.DataType) -> bytes:
    if model.info.channels_last or model.info.value_range != (0, 1):
        raise BackendError("the model's input is not channels-first in [0, 1]")
    return model.changed(partial(_prepare, floats)).proto.SerializeToString()


def as_input(frame: Pixels, floats: ir.DataType) -> Pixels:
    return np.ascontiguousarray(frame.transpose(2, 0, 1)[None] / np.float32(255), floats.numpy())


def as_result(output: Pixels) -> Pixels:
    return as_bytes(output[0].transpose(1, 2, 0).astype(np.float32))


def _prepare(floats: ir.DataType, model: ir.Model) -> None:
    retype(model, floats)
    model.graph.inputs[0].name, model.graph.outputs[0].name = IMAGE, RESULT
