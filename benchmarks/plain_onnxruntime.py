"""ONNX Runtime as most people call it: the exported file, default settings, float arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from rs_bench.measurement import Contender, wall_clock
from rs_engine.backends.onnxruntime import CPU_PROVIDER, CUDA_PROVIDER, open_session
from rs_engine.errors import BackendError, reported_as
from rs_engine.loading import load_model
from rs_engine.patterns import as_bytes
from rs_engine.pixels import Pixels


@contextmanager
def plain_onnxruntime(model: Path, frame: Pixels, on_gpu: bool) -> Iterator[Contender]:
    """Only `session.run` is timed: converting to and from 8 bits is left out, in its favour."""
    loaded = load_model(model)
    if loaded.info.channels_last or loaded.info.value_range != (0, 1):
        raise BackendError("the model's input is not channels-first in [0, 1]")
    provider = CUDA_PROVIDER if on_gpu else CPU_PROVIDER
    session = open_session(loaded.proto.SerializeToString(), provider)
    image = np.ascontiguousarray(frame.transpose(2, 0, 1)[None] / np.float32(255))
    feed = {session.get_inputs()[0].name: image}
    with reported_as(BackendError, "ONNX Runtime failed"):
        result = as_bytes(session.run(None, feed)[0][0].transpose(1, 2, 0))
    timer = wall_clock(lambda: session.run(None, feed))
    yield Contender("ONNX Runtime", "fp32", {"host to host": timer}, result)
