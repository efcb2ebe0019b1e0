"""`make gpu-report`, rehearsed on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from rs_bench.gpu_report.page import page
from rs_bench.gpu_report.steps import Step, run
from support.graphs import picture

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]


def test_it_needs_no_gdal_or_pyav_and_writes_one_page(tmp_path):
    for missing in ("rasterio", "av", "platformdirs", "openvino_telemetry", "jinja2"):
        (tmp_path / f"{missing}.py").write_text(f"raise ModuleNotFoundError(name={missing!r})")
    Image.fromarray(picture(40, 60)).save(tmp_path / "photo.jpg")
    arguments = f"ARGS=-o {tmp_path}/out --photo {tmp_path}/photo.jpg --minutes 30"
    subprocess.run(
        ["make", "gpu-report", f"PYTHON={sys.executable}", arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""},
        check=True,
        capture_output=True,
    )
    text = (tmp_path / "out/report.md").read_text()
    for step in ("tests", "photo", "prepare-nano", "nano", "sizes", "latency", "start-up"):
        assert f"| {step} | done |" in text, text
    for row in ("rs-engine cpu fp32", "rs-engine cpu int8", "ONNX Runtime fp32"):
        assert f"| nano | 48 x 32 | {row} |" in text


def test_a_hang_or_a_missing_package_costs_only_its_own_step(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("hangs.py").write_text("import time; time.sleep(600)")
    Path("lacks.py").write_text("raise SystemExit('no <b>|torch')")
    ended = [run(Step(n, [n]), tmp_path, limit) for n, limit in (("hangs", 0.1), ("lacks", 60))]
    assert [step.verdict for step in ended] == ["out of time", "failed"]
    assert "| no \\<b>\\|torch |" in page(ended, tmp_path, is_rehearsal=True)
