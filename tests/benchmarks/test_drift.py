import json

import pytest

from support.commands import run


@pytest.mark.slow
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
