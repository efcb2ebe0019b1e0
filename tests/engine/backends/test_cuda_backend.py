"""The cuda backend on the fake driver, whose device memory the CPU provider can use."""

from types import SimpleNamespace

import onnx
import pytest

from rs_engine import BackendError, Engine
from rs_engine.backends import onnxruntime as backend
from rs_engine.backends import onnxruntime_cuda
from rs_engine.models.files import READY_MODELS
from rs_engine.system import libraries
from support import graphs, yuv
from support.graphs import largest_difference, picture, reference


@pytest.fixture
def cpu_as_cuda(fake_gpu, monkeypatch):
    """Gives the graphs that were opened."""
    genuine, opened = backend.open_session, []

    class Session:
        def __init__(self, graph, provider, settings):
            assert provider == backend.CUDA_PROVIDER
            opened.append(onnx.load_from_string(graph))
            self._session = genuine(graph, backend.CPU_PROVIDER)

        def io_binding(self):
            binding = self._session.io_binding()

            def on_cpu(bind):
                def checked(name, device, number, dtype, shape, address):
                    assert (device, number) == ("cuda", 0)
                    fake_gpu.require_idle(fake_gpu.block_at(address, kind="device"))
                    bind(name, "cpu", 0, dtype, shape, address)

                return checked

            inputs, outputs = on_cpu(binding.bind_input), on_cpu(binding.bind_output)
            return SimpleNamespace(bind_input=inputs, bind_output=outputs, genuine=binding)

        def run_with_iobinding(self, binding):
            self._session.run_with_iobinding(binding.genuine)

    monkeypatch.setattr(onnxruntime_cuda, "open_session", Session)
    return opened


def test_it_takes_the_graphs_that_fused_cannot(cpu_as_cuda, tmp_path):
    path, frames = (
        graphs.write(tmp_path, graphs.uncovered),
        [picture(40, 9 * i) for i in range(1, 6)],
    )
    with Engine(path, tile=24, precision="fp32") as engine:
        assert (engine.backend, engine.precision) == ("cuda", "fp32")
        for frame, result in zip(frames, engine.map(frames), strict=True):
            assert largest_difference(result, reference(path, frame)) < 0.6
        assert largest_difference(255 * engine(frames[0] / 255), reference(path, frames[0])) < 0.1


def test_our_own_models_run_in_fp16(cpu_as_cuda):
    frame = picture(16, 20)
    with Engine("tiny", backend="cuda") as engine:
        assert engine.precision == "fp16"
        assert largest_difference(engine(frame), reference(READY_MODELS["tiny"], frame)) < 1
    weights = [tensor for tensor in cpu_as_cuda[0].graph.initializer if len(tensor.dims) == 4]
    assert {tensor.data_type for tensor in weights} == {onnx.TensorProto.FLOAT16}


def test_it_takes_nv12(cpu_as_cuda):
    frame = yuv.from_rgb(picture(16, 20))
    with Engine("tiny", backend="cuda", pixel_format="nv12") as engine:
        result = engine(frame)
    expected = yuv.through_rgb(lambda rgb: reference(READY_MODELS["tiny"], rgb), frame)
    assert largest_difference(result, expected) <= 2


def test_a_silent_fall_back_to_the_cpu_is_an_error(fake_gpu, monkeypatch):
    library = libraries.onnxruntime()
    fallen_back = SimpleNamespace(get_providers=lambda: [backend.CPU_PROVIDER])
    monkeypatch.setattr(library, "get_available_providers", lambda: [backend.CUDA_PROVIDER])
    monkeypatch.setattr(library, "preload_dlls", lambda: None)
    monkeypatch.setattr(library, "InferenceSession", lambda *_, **__: fallen_back)
    with pytest.raises(BackendError, match="cannot load CUDA"):
        Engine("tiny", backend="cuda")
