import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rs_engine import BackendError
from rs_engine.backends.fused import compiler
from rs_engine.backends.fused.launch.variant import Variant
from rs_engine.system import cache, libraries
from rs_engine.system.cache import cached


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


def test_kernels_are_rebuilt_for_another_source_or_gpu_and_need_no_triton_once_built(monkeypatch):
    builds, header = [], b'{"name": "k", "warps": 4, "shared_bytes": 0, "parameter_sizes": []}\n'
    monkeypatch.setattr(
        compiler, "_build", lambda _, capability, **__: builds.append(capability) or header
    )
    variant = Variant("m", "k", {}, {}, {})
    for source, capability in [("old", 90), ("old", 90), ("new", 90), ("new", 87)]:
        monkeypatch.setattr(compiler, "source_fingerprint", source.__str__)
        compiler.compile_all([variant], capability)
    assert builds == [90, 90, 87]
    monkeypatch.setattr(libraries, "versions", lambda _: {"triton": "3.1.0"})
    assert compiler.compile_all([variant], 87)[variant.key].name == "k"
    with pytest.raises(BackendError, match=r"Triton is 3\.1\.0.*--target sm89"):
        compiler.compile_all([variant], 89)


def test_the_least_recently_used_go_first_but_never_a_plan_or_a_stranger(folder, monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "1")
    strangers = [folder / "notes.txt", folder / ("0" * 64)]
    for stranger in strangers:
        stranger.write_bytes(b"the user's own")
    cache.write(["plan"], bytes(2 << 20), keep=True)
    for name in "abc":
        cache.write([name], bytes(300_000))
    for age, path in enumerate(sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns)):
        os.utime(path, (age, age))
    os.utime(cache._path(["b"]), (9, 9))
    os.utime(cache._path(["c"]), (10, 10))
    assert cache.read(["a"])
    cache.write(["d"], bytes(300_000))
    assert [name for name in ("plan", *"abcd") if cache.read([name])] == ["plan", "a", "c", "d"]
    assert all(stranger.exists() for stranger in strangers)
