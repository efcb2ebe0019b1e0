import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rs_engine.backends.fused import compiler
from rs_engine.backends.fused.variant import Variant
from rs_engine.cache import cached


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RS_ENGINE_CACHE", str(tmp_path))
    return tmp_path


def test_an_entry_is_built_once_for_its_key():
    assert cached(["a", "b"], lambda: b"first") == cached(["a", "b"], lambda: b"second") == b"first"
    assert cached(["ab"], lambda: b"other") == b"other"


@pytest.mark.parametrize("kept", [0, -1])
def test_a_truncated_entry_is_rebuilt(folder, kept):
    cached(["key"], lambda: b"first")
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:kept])
    assert cached(["key"], lambda: b"second") == cached(["key"], lambda: b"third") == b"second"


def test_racing_builders_leave_one_good_entry(folder):
    together = threading.Barrier(4)

    def build():
        together.wait(timeout=30)
        return b"plan" * 100_000

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: cached(["key"], build), range(4)))) == 1
    assert len(list(folder.iterdir())) == 1
    assert cached(["key"], bytes) == b"plan" * 100_000


def test_an_unwritable_cache_only_warns(folder, monkeypatch, caplog):
    (folder / "file").touch()
    monkeypatch.setenv("RS_ENGINE_CACHE", str(folder / "file"))
    assert cached(["key"], lambda: b"plan") == b"plan"
    assert "RS_ENGINE_CACHE" in caplog.text


def test_kernels_are_rebuilt_for_another_toolchain_or_gpu(monkeypatch):
    builds, header = [], b'{"name": "k", "warps": 4, "shared_bytes": 0}\n'
    monkeypatch.setattr(compiler, "_build", lambda _, gpu: builds.append(gpu) or header)
    for toolchain, capability in [("old", 90), ("old", 90), ("new", 90), ("new", 87)]:
        monkeypatch.setattr(compiler, "toolchain", toolchain.__str__)
        compiler.compile_variant(Variant("m", "k", {}, {}, {}), capability)
    assert builds == [90, 90, 87]
