"""The graph that is compiled for a shape that comes again."""

import numpy as np
import pytest

from rs_engine import Engine, NumericError
from rs_engine.backends import cpu
from rs_engine.models.files import READY_MODELS
from support import graphs
from support.graphs import largest_difference, picture, reference

FRAME = picture(20, 28)


@pytest.fixture
def compiled(monkeypatch):
    """The shapes of the batches that such graphs have run, trials apart."""
    genuine, shapes = cpu._OneShape.run, []

    def run(graph, batch):
        shapes.extend([batch.shape[1:3]] * (batch.shape[1] != cpu._TRIAL_SIDE))
        return genuine(graph, batch)

    monkeypatch.setattr(cpu, "_LEAST_COMPILED", 1)
    monkeypatch.setattr(cpu._OneShape, "run", run)
    return shapes


@pytest.mark.parametrize(
    ("build", "precision", "full"),
    [
        ("nano", "auto", 255),
        (graphs.srvgg, "auto", 1),
        (graphs.stacked, "fp32", 255),
        (graphs.small, "fp32", 1),
    ],
)
def test_a_second_frame_gives_the_same_bits(tmp_path, compiled, build, precision, full):
    model = READY_MODELS.get(build) or graphs.write(tmp_path, build)
    frame = FRAME if full == 255 else FRAME / np.float32(255)
    with Engine(model, backend="cpu", precision=precision) as engine:
        first, second, other = engine(frame), engine(frame), engine(frame[::-1])
    assert compiled.count(FRAME.shape[:2]) == 2
    assert np.array_equal(first, second)
    assert largest_difference(255 / full * other, reference(model, FRAME[::-1])) < 1.5


def test_a_graph_that_disagrees_is_not_used(tmp_path, compiled, monkeypatch):
    monkeypatch.setattr(cpu, "shuffle_into", lambda large, _: large.fill(7))
    with Engine(graphs.write(tmp_path, graphs.srvgg, seed=41), backend="cpu") as engine:
        assert np.array_equal(engine(FRAME), engine(FRAME))
    assert not compiled


def test_it_still_reports_overflow(tmp_path, compiled):
    def infinite_on_white(g):
        mean = np.full((3, 3, 1, 1), 1e30)
        glare = g.op("Relu", g.op("Conv", "x", g.constant(mean), g.constant([-2.999e30] * 3)))
        return g.shuffle(g.op("Conv", glare, g.constant(np.full((12, 3, 1, 1), 1e30))), 2)

    model = graphs.write(tmp_path, infinite_on_white)
    with Engine(model, backend="cpu", precision="fp32") as engine:
        engine.warmup(*FRAME.shape[:2])
        assert compiled
        with pytest.raises(NumericError):
            engine(np.full_like(FRAME, 255))
