"""The cpu backend: OpenVINO, or ONNX Runtime where only that is installed."""

from rs_engine import libraries
from rs_engine.backends.contract import HostPlan
from rs_engine.backends.onnxruntime import OnnxRuntimeCpuPlan
from rs_engine.backends.openvino import OpenVinoPlan
from rs_engine.model import Model
from rs_engine.options import Precision


def cpu_plan(model: Model, precision: Precision) -> HostPlan:
    if libraries.installed("openvino"):
        return OpenVinoPlan(model, precision)
    return OnnxRuntimeCpuPlan(model, precision)
