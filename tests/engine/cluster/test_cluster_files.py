"""A real scheduler and two worker processes, on loopback."""

import os
import signal
import ssl
from dataclasses import replace

import numpy as np
import pytest
import rasterio
from PIL import Image

from rs_engine import BackendError, InputError, OutputError
from rs_engine.files.jobs import blocks
from support.commands import assert_fails, run, without
from support.graphs import picture
from support.rasters import files_in, pixels, write

distributed = pytest.importorskip("distributed")
from rs_engine.cluster import connection, engines, files, process  # noqa: E402
from rs_engine.cluster.files import _Spread  # noqa: E402

pytestmark = pytest.mark.slow

SAME = {"model": "tiny", "backend": "cpu", "precision": "fp32"}
SIDES = (64, 64)
SCENE = picture(200, 300).astype(np.uint16) * 40 * np.tri(200, 300, 150, np.uint16)[..., None]


@pytest.fixture(scope="module")
def client():
    class SmallBlocks(distributed.WorkerPlugin):
        def setup(self, worker, sides=SIDES):
            blocks._BLOCK_SIDES = sides

    with connection.local_cluster(2) as client:
        client.register_plugin(SmallBlocks())
        yield client


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_SIDES", SIDES)


@pytest.fixture
def scene(tmp_path):
    return write(tmp_path / "in.tif", SCENE, nodata=0)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in" / "deep").mkdir(parents=True)
    write(tmp_path / "in" / "deep" / "large.tif", picture(100, 150))
    for i in range(11):
        Image.fromarray(picture(20 + i, 30, seed=i)).save(tmp_path / "in" / f"{i}.png")
    return tmp_path / "in"


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files_in(folder)}


def killing_a_worker(client):
    """A progress function that does so once, early on, and the workers that it has killed."""
    client.wait_for_workers(2)
    victim, killed = next(iter(client.run(os.getpid).values())), []

    def progress(fraction):
        if fraction > 0.1 and not killed:
            os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))
            killed.append(victim)

    return progress, killed


def test_both_workers_share_one_raster_and_keep_one_engine_each(client, engine, scene, tmp_path):
    engine.process(scene, tmp_path / "local.tif", cog=True)
    report = process(client, scene, tmp_path / "out.tif", cog=True, **SAME)
    assert (report.written, report.pixels) == ([tmp_path / "out.tif"], 200 * 300)
    assert (tmp_path / "out.tif").read_bytes() == (tmp_path / "local.tif").read_bytes()
    assert files_in(tmp_path) == ["in.tif", "local.tif", "out.tif"]
    for hits, misses in client.run(lambda: engines._opened.cache_info()[:2]).values():
        assert hits > misses == 1


def test_a_raster_survives_a_killed_worker(client, engine, scene, tmp_path):
    engine.process(scene, tmp_path / "local.tif")
    progress, killed = killing_a_worker(client)
    process(client, scene, tmp_path / "out.vrt", progress=progress, **SAME)
    with (
        rasterio.open(tmp_path / "out.vrt") as ours,
        rasterio.open(tmp_path / "local.tif") as local,
    ):
        assert killed
        assert np.array_equal(pixels(ours), pixels(local))


@pytest.mark.parametrize("kill", [False, True])
def test_a_folder_gives_the_same_files_as_a_local_run(client, engine, folder, tmp_path, kill):
    engine.process(folder, tmp_path / "local")
    progress, killed = killing_a_worker(client)
    process(client, folder, tmp_path / "out", progress=progress if kill else None, **SAME)
    assert bool(killed) == kill
    assert contents(tmp_path / "out") == contents(tmp_path / "local")
    assert len(process(client, folder, tmp_path / "out", **SAME).skipped) == 12


def test_it_goes_on_from_a_local_run_that_was_stopped(client, engine, scene, tmp_path, monkeypatch):
    def stop(fraction):
        if fraction > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engine.process(scene, tmp_path / "out.tif", progress=stop)
    (journal,), asked, genuine = tmp_path.rglob("journal"), [], _Spread._submit
    made = journal.stat().st_size // 8

    def submit(spread, requests, *rest):
        asked.extend(number for each in requests if each.share for number in each.share.blocks)
        genuine(spread, requests, *rest)

    monkeypatch.setattr(_Spread, "_submit", submit)
    process(client, scene, tmp_path / "out.tif", **SAME)
    assert min(asked) == made > 0
    engine.process(scene, tmp_path / "local.tif")
    assert (tmp_path / "out.tif").read_bytes() == (tmp_path / "local.tif").read_bytes()


def test_a_bad_file_is_named_and_the_rest_finish(client, folder, tmp_path):
    (folder / "3.png").write_bytes(b"no picture")
    with pytest.raises(InputError, match=r"1 of 12 files failed \(3.png\)"):
        process(client, folder, tmp_path / "out", **SAME)
    assert len(files_in(tmp_path / "out")) == 11


def test_a_workers_own_error_reaches_the_caller(client, scene, tmp_path):
    with pytest.raises(BackendError, match=r"no GPU 99|driver|cuda-bindings"):
        process(client, scene, tmp_path / "out.tif", model="tiny", backend="fused", device=99)
    assert files_in(tmp_path) == ["in.tif"]


def test_storage_that_is_not_shared_is_refused(client, scene, tmp_path, monkeypatch):
    monkeypatch.setattr(files.Path, "touch", lambda _: None)
    with pytest.raises(OutputError, match="must share its storage"):
        process(client, scene, tmp_path / "out.tif", **SAME)


def test_workers_that_would_draw_differently_are_refused(client, scene, tmp_path, monkeypatch):
    genuine = files._Spread._submit

    def submit(spread, requests, priority=0):
        if requests[0].share:
            (remote,) = spread._engines
            spread._engines = [replace(remote, config=replace(remote.config, tile=128))]
        genuine(spread, requests, priority)

    monkeypatch.setattr(files._Spread, "_submit", submit)
    with pytest.raises(BackendError, match="disagree"):
        process(client, scene, tmp_path / "out.tif", **SAME)


def test_the_command_finds_a_scheduler(engine, folder, tmp_path):
    options = {"n_workers": 1, "processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(protocol="tcp", **options) as cluster:
        flags = ("--model", "tiny", "--precision", "fp32", "--scheduler", cluster.scheduler_address)
        result = run("rs-infer", "in", "out", *flags, cwd=tmp_path)
    assert "wrote 12 files" in result.stdout, result.stderr
    engine.process(folder, tmp_path / "local")
    assert contents(tmp_path / "out") == contents(tmp_path / "local")


def test_its_own_cluster_listens_on_loopback_under_tls(client):
    addresses = [client.scheduler.address, *client.nthreads()]
    assert all(address.startswith("tls://127.0.0.1:") for address in addresses)


def test_a_missing_extra_is_named(scene):
    result = run(
        "rs-infer", scene, "out.tif", "--workers", "2", before=without("distributed", "dask")
    )
    assert_fails(result, "rs-engine[cluster]")


@pytest.mark.parametrize(
    ("address", "cause"),
    [("tls://127.0.0.1:1", "needs certificates"), ("127.0.0.1:x", "cannot reach a scheduler")],
)
def test_an_address_that_cannot_work_gives_one_line(scene, tmp_path, address, cause):
    assert_fails(run("rs-infer", scene, tmp_path / "out.tif", "--scheduler", address), cause)


@pytest.mark.skipif(ssl.OPENSSL_VERSION_INFO < (3,), reason="older ones send no such alert")
def test_a_peer_that_hangs_up_is_sent_no_alert(client):
    def options(dask_worker):
        return dask_worker.connection_args["ssl_context"].options

    listening = client.cluster.scheduler.security.get_listen_args("scheduler")["ssl_context"]
    for found in (listening.options, *client.run(options).values()):
        assert found & ssl.OP_IGNORE_UNEXPECTED_EOF
