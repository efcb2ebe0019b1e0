import pytest

from rs_engine import Engine


@pytest.fixture(scope="session")
def engine():
    with Engine("tiny", backend="cpu", precision="fp32") as opened:
        yield opened


@pytest.fixture(scope="session")
def doubler():
    with Engine("tiny", backend="cpu", precision="fp32", output_scale=2) as opened:
        yield opened
