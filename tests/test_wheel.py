"""The built wheel, away from the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from support.commands import run, without
from support.graphs import picture

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PACKAGES = {link.name: link.resolve() for link in (ROOT / "src").glob("rs_*")}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("tree")
    for folder in PACKAGES.values():
        shutil.copytree(folder, copy / folder.name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE"):
        shutil.copy(ROOT / name, copy)
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(command, cwd=copy, check=True, capture_output=True)
    with zipfile.ZipFile(next(copy.glob("dist/*.whl"))) as archive:
        yield archive


def test_it_holds_every_file_of_the_four_packages(wheel):
    expected = {
        f"{name}/{path.relative_to(folder).as_posix()}"
        for name, folder in PACKAGES.items()
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert len(PACKAGES) == 4
    assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected


def test_it_upscales_with_no_extras(wheel, tmp_path):
    wheel.extractall(tmp_path)
    Image.fromarray(picture(9, 12)).save(tmp_path / "in.png")
    before = without("torch", "onnxruntime", "onnxscript", "triton", "cuda", "safetensors")
    before += "; import os, rs_engine; assert rs_engine.__file__.startswith(os.getcwd())"
    result = run("rs-infer", "in.png", "out.png", cwd=tmp_path, before=before)
    assert result.returncode == 0, result.stderr
    assert "backend cpu" in result.stdout
    assert Image.open(tmp_path / "out.png").size == (48, 36)
