"""OpenVINO on the CPU."""

from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar

from rs_engine.errors import BackendError, reported_as
from rs_engine.pixels import Pixels
from rs_engine.system import libraries


@cache
def _core() -> Any:
    return libraries.openvino().Core()


class OpenVinoGraph:
    # Only then does it drop the transposes round its own layout.
    gains_from_one_shape: ClassVar[bool] = True

    def __init__(
        self, graph: bytes, *, bf16: bool = False, shape: tuple[int, ...] | None = None
    ) -> None:
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_CPU_PINNING": False,  # the host's threads are not ours to place
            "INFERENCE_NUM_THREADS": libraries.stated_threads() or 0,
        }
        with reported_as(BackendError, "OpenVINO cannot load the model"):
            model = _core().read_model(graph)
            if shape:
                model.reshape(list(shape))
            self._compiled = _core().compile_model(model, "CPU", settings)
        self._request = self._compiled.create_infer_request()

    @staticmethod
    def identity() -> str:
        facts = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
        return str(
            [libraries.openvino().__version__, *(_core().get_property("CPU", f) for f in facts)]
        )

    @staticmethod
    def has_bf16() -> bool:
        return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")

    def run(self, batch: Pixels) -> Mapping[str, Pixels]:
        with reported_as(BackendError, "OpenVINO failed"):
            outputs = self._request.infer([batch], share_outputs=True)
        return {name: array for port, array in outputs.items() for name in port.names}

    def int8_layers(self) -> int:
        layers = (node.get_rt_info() for node in self._compiled.get_runtime_model().get_ops())
        kinds = [
            (facts["layerType"].astype(str), facts["runtimePrecision"].astype(str))
            for facts in layers
        ]
        return kinds.count(("Convolution", "i8")) + kinds.count(("Convolution", "u8"))
