import gc
import os
from functools import cache
from pathlib import Path

import pytest

from rs_engine import selection
from rs_engine.backends.fused import compiler
from rs_engine.cuda import driver
from rs_engine.cuda.context import Device
from rs_engine.errors import BackendError


@cache
def _has_gpu():
    try:
        Device.find(0)
    except BackendError:
        return False
    return True


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _has_gpu():
        pytest.skip("no GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RS_ENGINE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("RS_TEST_DATA"):
        pytest.skip("RS_TEST_DATA is not set")
    return Path(os.environ["RS_TEST_DATA"])


@pytest.fixture
def fake_gpu(monkeypatch):
    """A fake driver whose kernels run in the interpreter. Anything left on it fails the test."""
    pytest.importorskip("triton")
    from support.fake_driver import FakeDriver
    from support.interpreter import Interpreter

    fake = FakeDriver()
    fake.interpreter = Interpreter(fake)
    fake.launcher = fake.interpreter.launch
    monkeypatch.setattr(driver, "bindings", lambda: fake)
    monkeypatch.setattr(compiler, "compile_variant", fake.interpreter.compile_variant)
    # Slow in the interpreter, and tested on its own.
    monkeypatch.setattr(selection, "check_on_first_load", lambda *_: None)
    yield fake
    gc.collect()
    fake.assert_clean()


@pytest.fixture
def no_gpu(monkeypatch):
    def missing():
        raise BackendError("no NVIDIA driver was found")

    monkeypatch.setattr(driver, "bindings", missing)
