"""A backend is its own module and one entry."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from rs_bench.contenders import our_forms
from rs_engine import BackendError, DriftError, Engine
from rs_engine.backends.contract import Candidate
from rs_engine.pictures.resample import repeated
from rs_engine.selection.registry import BACKENDS, BackendEntry
from support import graphs


class RepeatingPlan:
    precision, identity = "fp32", "toy"

    def run(self, batch):
        return batch.repeat(2, 1).repeat(2, 2), 0.0


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    module = SimpleNamespace(candidates=lambda request: [Candidate(RepeatingPlan)])
    monkeypatch.setitem(sys.modules, "toy_backend", module)
    entry = BackendEntry("toy_backend", (("numpy",),), ("fp32",), on_gpu=False)
    monkeypatch.setitem(BACKENDS, "toy", entry)


def test_a_toy_backend_is_opened_tiled_checked_and_benchmarked(tmp_path):
    def nearest(g):
        return g.nearest("x", 2)

    path, frame = graphs.write(tmp_path, nearest), graphs.picture(50, 70)
    with Engine(path, backend="toy", tile=32) as engine:
        assert (engine.backend, engine.precision) == ("toy", "fp32")
        assert np.array_equal(engine(frame), repeated(frame, 2))
    assert our_forms(["toy"]) == [("toy", "fp32")]
    with pytest.raises(BackendError, match="it runs in fp32, not fp16"):
        Engine(path, backend="toy", precision="fp16")
    with pytest.raises(DriftError, match="wrong picture"):
        Engine(graphs.write(tmp_path, graphs.small), backend="toy")
