import gc
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from PIL import Image

from rs_engine.backends.fused import compiler
from rs_engine.backends.fused.launch import choice as launches
from rs_engine.backends.tensorrt import library
from rs_engine.backends.tensorrt.builder import Recipe
from rs_engine.cuda import driver
from rs_engine.cuda.context import Device
from rs_engine.errors import BackendError
from rs_engine.pictures.patterns import generated_tiles
from rs_engine.selection import backend_timing, first_load
from rs_engine.selection.first_load import FirstLoadCheck

_real_tensorrt, _real_check = library.load, FirstLoadCheck.require

if "PYTEST_XDIST_WORKER" in os.environ:
    # Before torch is imported: its threads spin while they wait, and starve the other workers.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@cache
def _has_gpu():
    try:
        Device.find(0)
    except BackendError:
        return False
    return True


def _no_tensorrt():
    raise BackendError("TensorRT is not installed")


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
    monkeypatch.setattr(compiler, "compile_all", fake.interpreter.compile_all)
    monkeypatch.setattr(library, "load", _no_tensorrt)
    # Slow in the interpreter, and tested on their own.
    monkeypatch.setattr(launches, "SETTINGS", launches.SETTINGS[:1])
    monkeypatch.setattr(backend_timing, "TRIAL_SIDE", 4)
    monkeypatch.setattr(FirstLoadCheck, "require", lambda *_, **__: None)
    yield fake
    gc.collect()
    fake.assert_clean()


@pytest.fixture
def no_gpu(monkeypatch):
    def missing():
        raise BackendError("no NVIDIA driver was found")

    monkeypatch.setattr(driver, "bindings", missing)


@pytest.fixture
def checks_on_first_load(fake_gpu, monkeypatch, empty_cache):
    monkeypatch.setattr(FirstLoadCheck, "require", _real_check)
    monkeypatch.setattr(first_load, "_SMALL_TILE", (8, 24))  # the interpreter is slow
    monkeypatch.setattr(first_load, "_PIXELS_A_MULTIPROCESSOR", 1)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RS_ENGINE_CACHE", str(tmp_path / "cache"))
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


@pytest.fixture
def fake_tensorrt(fake_gpu, checks_on_first_load, monkeypatch):
    """Plans are really built, then run on the fake driver."""
    pytest.importorskip("tensorrt_rtx")
    from support.fake_tensorrt import FakeTensorRt

    fake, build = FakeTensorRt(fake_gpu), Recipe._build
    fake.library = replace(_real_tensorrt(), api=fake)
    fake.builds = []

    def recorded(recipe, graph):
        plan = build(recipe, graph)
        fake.recipes[plan] = graph, recipe.profile()
        fake.builds.append(recipe)
        return plan

    monkeypatch.setattr(Recipe, "_build", recorded)
    monkeypatch.setattr(library, "load", lambda: fake.library)
    return fake


@pytest.fixture
def imagery(tmp_path):
    """A folder with enough for a calibration."""
    (tmp_path / "imagery").mkdir()
    for i, tile in enumerate(generated_tiles(2, 256, 256, 3)):
        Image.fromarray(tile).save(tmp_path / "imagery" / f"{i}.png")
    return tmp_path / "imagery"
