import numpy as np
import pytest

from rs_engine import InputError
from rs_engine.config import EngineConfig
from rs_engine.graph.info import ModelInfo
from rs_engine.pipeline import budget, tiling


def info(halo, **others):
    return ModelInfo(4, 3, 3, halo, 0.0, **others)


def test_spans_cover_once_and_keep_their_halo():
    random = np.random.default_rng(0)
    for _ in range(3000):
        multiple, fixed = int(random.choice([1, 2, 8])), bool(random.integers(2))
        halo, length = multiple * int(random.integers(6)), int(random.integers(1, 400))
        tile = 2 * halo + multiple * int(random.integers(1, 30))
        spans = tiling.spans(length, tile, halo, multiple, fixed=fixed)
        padded = max(tiling.round_up(length, multiple), tile * fixed)

        assert [i for span in spans for i in range(span.keep.start, span.keep.stop)] == [
            *range(length)
        ]
        assert len({span.read.stop - span.read.start for span in spans}) == 1
        assert len(spans) == 1 or (len(spans) - 1) * (tile - 2 * halo) + 2 * halo < padded
        for read, keep in spans:
            assert 0 <= read.start <= keep.start < keep.stop <= read.stop <= padded
            assert read.start % multiple == read.stop % multiple == 0
            assert read.stop - read.start <= tile
            assert read.start == 0 or keep.start - read.start >= halo
            assert read.stop == padded or read.stop - keep.stop >= halo


def test_a_frame_just_over_a_tile_is_not_computed_twice():
    spans = tiling.spans(1030, 1024, 14)
    assert sum(span.read.stop - span.read.start for span in spans) == 1030 + 28


def test_the_tile_is_the_largest_rung_within_budget():
    assert budget.on_cpu(info(14, peak_values=400)) == (1, 640, 640)
    assert budget.on_cpu(info(14)) == (1, 2048, 2048)
    assert budget.on_device(info(14, peak_values=2048), 8 << 30) == (1, 512, 512)


def test_small_tiles_are_batched_on_a_gpu_if_the_model_allows():
    assert budget.on_device(info(14), 8 << 30, EngineConfig(tile=256)) == (16, 256, 256)
    assert budget.on_device(info(14, batches=False), 8 << 30, EngineConfig(tile=256)) == (
        1,
        256,
        256,
    )


def test_no_tensor_passes_two_to_the_31_values():
    assert budget.on_device(info(14, widest_values=1024), 1 << 40) == (1, 1280, 1280)


def test_a_large_halo_outweighs_the_budget():
    assert budget.on_cpu(info(128, peak_values=4000)) == (1, 512, 512)


@pytest.mark.parametrize("tile", [-1, 0, 28, 5000])
def test_an_impossible_tile_is_refused(tile):
    with pytest.raises(InputError, match="from 29 to 4096"):
        budget.on_cpu(info(14), EngineConfig(tile=tile))
