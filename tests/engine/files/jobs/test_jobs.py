import os
import shutil
import sys
import time
import tracemalloc

import pytest
from PIL import Image

from rs_engine import BackendError, Engine, InputError, OutputError
from rs_engine.backends.cpu import CpuPlan
from support.graphs import picture
from support.rasters import files_in, write

NAMES = ["a.png", "flight 1/b.JPG", "flight 1/图.tiff"]


@pytest.fixture
def folder(tmp_path):
    for name in NAMES:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(40, 40)).save(tmp_path / "in" / name)
    for litter in ("Thumbs.db", "._a.png", "notes.txt"):
        (tmp_path / "in" / litter).write_text("x")
    return tmp_path / "in"


def test_a_folder_keeps_its_tree_and_reports_progress(engine, folder, tmp_path):
    fractions = []
    report = engine.process(folder, tmp_path / "out", progress=fractions.append)
    assert files_in(tmp_path / "out") == NAMES
    assert (len(report.written), report.pixels) == (3, 4800)
    assert fractions == sorted(fractions)
    assert 0 < fractions[0] < fractions[-1] == 1


def test_an_output_inside_the_input_is_not_processed_again(engine, folder):
    engine.process(folder, folder / "x4")
    again = engine.process(folder, folder / "x4")
    assert (again.written, len(again.skipped), files_in(folder / "x4")) == ([], 3, NAMES)
    assert len(engine.process(folder, folder / "x4", overwrite=True).written) == 3


def test_one_broken_file_is_named_and_the_rest_finish(engine, folder, tmp_path):
    (folder / "broken.jpg").write_text("x")
    with pytest.raises(InputError, match=r"1 of 4 files failed \(broken.jpg\)"):
        engine.process(folder, tmp_path / "out")
    assert files_in(tmp_path / "out") == NAMES


@pytest.mark.parametrize(
    ("source", "target", "overwrite", "cause"),
    [
        ("a.png", "flight 1/b.JPG", False, "exists"),
        ("a.png", "flight 1/../a.png", True, "is the input"),
        ("a.png", "flight 1", True, "both files or both folders"),
        ("flight 1", ".", True, "holds the input"),
        ("a.png", "notes.txt/a.png", True, "cannot write"),
    ],
)
def test_nothing_is_overwritten_unasked(engine, folder, source, target, overwrite, cause):
    before = {name: (folder / name).read_bytes() for name in files_in(folder)}
    with pytest.raises(OutputError, match=cause):
        engine.process(folder / source, folder / target, overwrite=overwrite)
    assert {name: (folder / name).read_bytes() for name in files_in(folder)} == before


def test_a_failing_tile_fails_the_run_and_leaves_nothing(folder, tmp_path, monkeypatch):
    genuine, calls = CpuPlan.run, []

    def run(plan, batch):
        calls.append(batch)
        if len(calls) == 3:
            raise BackendError("the third tile")
        return genuine(plan, batch)

    monkeypatch.setattr(CpuPlan, "run", run)
    with pytest.raises(BackendError, match="the third tile"):
        Engine("tiny", backend="cpu", precision="fp32", tile=32).process(folder, tmp_path / "out")
    assert files_in(tmp_path / "out") == []


def test_a_format_that_cannot_be_written_becomes_a_geotiff(engine, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a.img", "b.img", "b.tif", "c?d!e#f.tif"):
        write(tmp_path / "in" / name, picture(8, 8))
    engine.process(tmp_path / "in", tmp_path / "out")
    assert files_in(tmp_path / "out") == ["a.tif", "b.img.tif", "b.tif", "c?d!e#f.tif"]


@pytest.mark.parametrize("change", ["settings", "model", "input"])
def test_a_folder_never_mixes_two_runs_unasked(engine, folder, tmp_path, change):
    engine.process(folder, tmp_path / "out")
    before = (tmp_path / "out/a.png").read_bytes()
    second = Engine("compact") if change == "model" else engine
    if change == "input":
        os.utime(folder / "a.png", (0, 0))
    options = {"bands": (1,)} if change == "settings" else {}
    with pytest.raises(InputError, match=r"files failed \(a.png"):
        second.process(folder, tmp_path / "out", **options)
    assert (tmp_path / "out/a.png").read_bytes() == before


def test_an_interrupted_overwrite_goes_on_from_where_it_was(engine, folder, tmp_path):
    first = engine.process(folder, tmp_path / "out", window=(0, 0, 9, 9)).written[0]
    old, deadline = first.read_bytes(), time.monotonic() + 60

    def interrupt(fraction):
        if fraction > 0.9:
            # Writers run beside this thread, and may not have finished a file yet.
            while first.read_bytes() == old and time.monotonic() < deadline:
                time.sleep(0.01)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engine.process(folder, tmp_path / "out", overwrite=True, progress=interrupt)
    report = engine.process(folder, tmp_path / "out", overwrite=True)
    assert report.skipped
    assert report.written[-1].name == "图.tiff"
    assert files_in(tmp_path / "out") == NAMES
    assert {Image.open(tmp_path / "out" / name).size for name in NAMES} == {(160, 160)}


def test_memory_stays_flat_over_many_files(engine, tmp_path):
    peaks = []
    for count in (8, 8, 40):
        folder = tmp_path / f"in{len(peaks)}"
        folder.mkdir()
        for i in range(count):
            Image.fromarray(picture(64, 64)).save(folder / f"{i}.jpg")
        tracemalloc.start()
        engine.process(folder, tmp_path / f"out{len(peaks)}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 10 * 256 * 256 * 3


def test_whatever_works_alone_works_in_a_folder(engine, tmp_path):
    (folder := tmp_path / "in").mkdir()
    (tmp_path / "elsewhere").mkdir()
    for name in ("in/b.jfif", "in/c.mpo", "elsewhere/f.jpg"):
        Image.fromarray(picture(8, 8)).save(tmp_path / name, "JPEG")
    for name, driver in (("d.dat", "ENVI"), ("e.gpkg", "GPKG"), ("g.tif", "GTiff")):
        write(folder / name, picture(8, 8), driver=driver)
    write(folder / "g.tif.ovr", picture(4, 4), driver="GTiff")
    for name in ("notes.txt", "d.json"):
        (folder / name).write_text("{}")
    for name, place in (("one", "../elsewhere"), ("two", "../elsewhere"), ("loop", ".")):
        (folder / name).symlink_to(place)
    report = engine.process(folder, tmp_path / "out")
    assert files_in(tmp_path / "out") == ["b.jfif", "c.tif", "d.tif", "e.tif", "g.tif", "one/f.jpg"]
    assert [path.name for path in report.ignored] == ["d.json", "notes.txt"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_an_awkward_name_works_or_fails_alone(engine, folder, tmp_path, caplog):
    caplog.set_level("CRITICAL")  # xdist cannot send a report that holds such a name
    long, latin = "n" * 248 + ".png", os.fsdecode(b"caf\xe9.png")
    for name in (long, latin):
        shutil.copy(folder / "a.png", folder / name)
    with pytest.raises(InputError, match=r"1 of 5 files failed \(caf"):
        engine.process(folder, tmp_path / "out")
    assert files_in(tmp_path / "out") == [*NAMES, long]
