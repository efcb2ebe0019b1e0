"""What the graph compiler makes of a model, which decides its speed and memory."""

from itertools import combinations

import pytest

from rs_engine.backends.fused.graph import passes
from rs_engine.backends.fused.graph.lowering import lower
from rs_engine.backends.fused.graph.scratch import ScratchLayout
from rs_engine.selection.loading import load_model
from support import graphs


def test_compact_takes_two_planes_and_draws_in_its_last_layer():
    network = passes.optimise(lower(load_model("compact")))
    assert (len(network.steps), network.steps[-1].draws) == (18, 4)
    assert ScratchLayout.of(network).size == 2 * (64 + 64 + 16)


def test_a_dense_block_runs_in_wide_passes_that_fit_shared_memory(tmp_path):
    network = passes.optimise(lower(load_model(graphs.write(tmp_path, graphs.dense))))
    sizes = [conv.weight.shape[1::-1] for conv in network.steps[1:7]]
    assert sizes == [(64, 64), (32, 32), (128, 64), (32, 32), (64, 64), (128, 64)]


@pytest.mark.slow
@pytest.mark.parametrize("build", graphs.COVERED)
def test_the_planes_of_a_launch_never_overlap(tmp_path, build):
    network = passes.optimise(lower(load_model(graphs.write(tmp_path, build))))
    offsets = ScratchLayout.of(network).offsets
    for conv in network.steps:
        for low, high in combinations(sorted(set(conv.planes), key=offsets.get), 2):
            assert offsets[low] + low.bytes_per_input_pixel <= offsets[high]
