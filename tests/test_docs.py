"""The commands, code and links in the README and the docs."""

import importlib
import re
import shutil
import socket
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace

import cv2
import pytest

from rs_bench.speed import peak
from rs_engine import BackendError
from rs_export.catalogue import Entry
from support import yuv
from support.commands import MODULES
from support.graphs import picture
from support.manual import DEEP, PAGES, ROOT, blocks, commands_in, furnish
from support.videos import stream

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")

SCHEDULER = "tcp://10.0.0.1:8786"
# In place of a value that would take long.
SMALL = {"--window": "8,4,20,16", "--roi": "8,4,20,16", "--sustain": "0.001", "--size": "24x16"}
# A later option overrides an earlier one.
QUICK = {
    "rs-train": "--steps 2 --batch 2 --patch 16 --features features.pth",
    "rs-build": "--count 16 --tile 128",
    "rs-bench speed": "--seconds 0 --no-cold --size 24x16 --precision fp32",
    "rs-bench interfaces": "--seconds 0 --size 24x16",
}
NEEDS_A_GPU = re.compile(r"--device|(--only|--backend) tensorrt")


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    furnish(folder := tmp_path_factory.mktemp("manual"))
    return folder


@pytest.fixture(scope="module")
def scheduler():
    local = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", dashboard_address=None, **local
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def folder(furnished, tmp_path, monkeypatch, no_gpu):
    monkeypatch.chdir(shutil.copytree(furnished, tmp_path / "here"))
    shipped = Entry.weights.fget
    shallow = {name: Path(f"shallow/{name}.safetensors") for name in DEEP}
    monkeypatch.setattr(Entry, "weights", property(lambda e: shallow.get(e.name) or shipped(e)))
    monkeypatch.setattr(peak, "_CHANNELS", {False: 16})


def made_small(words):
    return [SMALL.get(before, word) for before, word in zip(["", *words], words, strict=False)]


def run_ours(words):
    line, words = " ".join(words), made_small(words)
    words += next((more for start, more in QUICK.items() if line.startswith(start)), "").split()
    if "--adversarial-steps" in words:
        words += ["--adversarial-steps", "1"]
    if "--model cloud_gan --data labelled" in line:
        words += ["--patch", "64"]
    if line.startswith("rs-bench speed") and "--only" not in words:
        words += ["--only", "cpu"]
    app = importlib.import_module(MODULES[words[0]]).app
    if NEEDS_A_GPU.search(line):
        with pytest.raises(BackendError, match=r"no NVIDIA driver|nothing could be measured"):
            app(words[1:], standalone_mode=False)
    else:
        assert not app(words[1:], standalone_mode=False), line


def run_stream(words):
    """A file stands in for the source, and a socket of our own for each address."""
    _, _, *words = made_small(words)
    words = [w.replace("video_size=640x480", "probesize=100000") for w in words]  # a camera's
    sinks = list(takewhile(lambda word: not word.startswith("--"), words))
    with socket.socket(type=socket.SOCK_DGRAM) as station:
        station.bind(("127.0.0.1", 0))
        station.settimeout(30)
        here = f"://127.0.0.1:{station.getsockname()[1]}"
        words = [re.sub("://.*", here, word) for word in words]
        assert not stream("flight.ts", *words, "--preview-at", "127.0.0.1:0")
        for sink in set(sinks) - {"null"}:
            first = Path(sink.replace(".", "_0000.") if "--segment" in words else sink)
            assert station.recv(2000) if "://" in sink else first.stat().st_size


def check_dask(words):
    command = importlib.import_module(f"distributed.cli.dask_{words[1]}").main
    assert command.make_context(words[1], words[2:]).params


def check_extras(words):
    listed = (ROOT / "pyproject.toml").read_text()
    for extras in re.findall(r"\[([\w,]+)\]", " ".join(words)):
        assert all(f"\n{extra} = [" in listed for extra in extras.split(","))


def prepare(words):
    """What an earlier day would have left."""
    if any(word.startswith("run/") for word in words) and not Path("run").exists():
        Path("earlier").rename("run")
    if words[:2] == ["rs-bench", "compare"]:
        shutil.copy(words[3], words[2])
    if words[:2] == ["rs-bench", "curves"]:
        shutil.copytree(words[3], words[2])
    if words[0] == "rs-export" or words[0] == "torchrun":
        Path("rrdb_wgan.onnx").unlink(missing_ok=True)


@pytest.mark.parametrize("name", blocks("sh"))
def test_commands(name, folder, scheduler):
    for words in commands_in(blocks("sh")[name].replace(SCHEDULER, scheduler)):
        prepare(words)
        match words:
            case ["rs-stream", *_]:
                run_stream(words)
            case [command, *_] if command in MODULES:
                run_ours(words)
            case ["torchrun", _, _, "-m", "rs_export.training", *options]:
                run_ours(["rs-train", *(w.replace("ortho.tif", "my_imagery") for w in options)])
            case ["python", "-c", code]:
                exec(code, {})
            case ["dask", *_]:
                check_dask(words)
            case ["make", *targets]:
                assert all(f"\n{target}:" in (ROOT / "Makefile").read_text() for target in targets)
            case ["pip" | "~/rs/bin/pip", *_]:
                check_extras(words)
            case _:
                assert words[0] in ("export", "python", "python3")


@pytest.mark.parametrize("name", blocks("python"))
def test_code(name, folder, scheduler, monkeypatch):
    frames = [picture(720, 1280), None]
    camera = SimpleNamespace(read=lambda: (True, frames.pop(0)))
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: camera)
    if "NV12" in blocks("python")[name]:
        frames[0] = yuv.from_rgb(frames[0])
    code = blocks("python")[name].replace(SCHEDULER, scheduler).replace("720, 1280", "184, 328")
    names = {"frame": picture(184, 328), "frames": [picture(9, 12)] * 2, "x": 8, "y": 4}
    exec(code, names)
    assert len(names["big"]) >= 36 if "big" in names else list(Path().glob("*_x4*"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
