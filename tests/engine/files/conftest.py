import pytest

from rs_engine.backends.cpu import CpuPlan
from rs_engine.files.jobs import blocks


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in.tif"


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_SIDES", (128, 128))


@pytest.fixture
def inferred(monkeypatch):
    """The pixels of each batch that the network was given."""
    genuine, counts = CpuPlan.run, []

    def run(plan, batch):
        counts.append(batch[..., 0].size)
        return genuine(plan, batch)

    monkeypatch.setattr(CpuPlan, "run", run)
    return counts
