import json
import sys

import pytest

from rs_bench import cli
from support import graphs
from support.commands import run


def test_each_precision_against_fp32_and_the_truth(tmp_path, imagery):
    result = run(
        "rs-bench",
        "drift",
        "--model",
        "tiny",
        "--data",
        imagery,
        "--only",
        "cpu",
        "--json",
        tmp_path / "a.json",
    )
    assert result.returncode == 0
    exact, *_, int8 = json.loads((tmp_path / "a.json").read_text())["results"][0]["rows"]
    assert (exact["precision"], exact["largest_error"], exact["loss"]) == ("fp32", 0, 0)
    assert 40 < int8["worst_psnr"] <= int8["mean_psnr"] < 55
    assert int8["loss"] == pytest.approx(exact["truth_psnr"] - int8["truth_psnr"])
    assert 0 < abs(int8["loss"]) < 0.2


def test_one_command_builds_and_times_tensorrt(fake_tensorrt, tmp_path, imagery, monkeypatch):
    model, saved = graphs.write(tmp_path, graphs.srvgg), tmp_path / "a.json"
    files = ("--model", model, "--tiles", imagery, "--json", saved)
    command = "rs-bench speed --only tensorrt --size 32 --seconds 0"
    monkeypatch.setattr(sys, "argv", [*command.split(), *map(str, files)])
    cli.app(standalone_mode=False)
    rows = json.loads(saved.read_text())["results"][0]["rows"]
    assert [row["precision"] for row in rows] == ["fp16", "fp16", "int8", "int8"]
    assert rows[0]["psnr_from_fp32"] > rows[2]["psnr_from_fp32"] > 40
