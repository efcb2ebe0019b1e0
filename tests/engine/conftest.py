import pytest

from rs_engine import Engine


@pytest.fixture(scope="session")
def engine():
    with Engine("tiny", backend="cpu", precision="fp32") as opened:
        yield opened
