import json
from dataclasses import replace

import pytest

from rs_bench import cli
from rs_bench.report import tables
from rs_bench.report.output import reporting
from rs_bench.speed.results import Comparison, Conditions, Row
from rs_engine import BackendError, InputError

ROW = Row(
    "rs-engine fused",
    "fp16",
    "",
    400,
    380,
    (2, 3, 4),
    99,
    62,
    9,
    1,
    50,
    500,
    {},
    0.7,
    2,
    Conditions(),
)
RIVAL = replace(ROW, name="torch.compile", host_to_host=None)


@pytest.fixture
def compare(tmp_path, capsys):
    def run(first, second, *options, frames=("generated", "generated")):
        paths = [tmp_path / "a.json", tmp_path / "b.json"]
        for path, rows, frame in zip(paths, (first, second), frames, strict=True):
            with reporting("speed", path, None) as report:
                report.add(
                    Comparison("compact", 64, 64, path.stem.upper(), None, rows=rows, frame=frame)
                )
        cli.app(["compare", *map(str, paths), *options], standalone_mode=False)
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return run


def test_machines_with_different_backends_meet_at_their_best(compare):
    jetson = replace(ROW, name="rs-engine tensorrt", host_to_host=19)
    lines = compare([ROW, replace(ROW, name="rs-engine cuda", host_to_host=70)], [jetson])
    assert any(line.startswith("rs-engine at its best 380 19 0.05") for line in lines)


def test_runs_on_other_pixels_are_told_apart_and_not_compared(compare):
    worse = replace(ROW, host_to_host=190, psnr_from_fp32=50)
    lines = compare([ROW], [worse], "--fail-over", "5", frames=("generated", "photos (ab12)"))
    assert "In B, device is B, not A." in lines
    assert any("is of photos (ab12), not generated, so it is not compared" in x for x in lines)
    assert not any("0.50" in line for line in lines)


def test_a_file_from_before_frames_were_recorded_is_still_compared(compare, tmp_path):
    compare([ROW], [replace(ROW, host_to_host=190)])
    old = json.loads((tmp_path / "a.json").read_text())
    del old["results"][0]["frame"]
    (tmp_path / "a.json").write_text(json.dumps(old))
    files = [str(tmp_path / name) for name in ("a.json", "b.json")]
    with pytest.raises(BackendError, match="1 of our figures"):
        cli.app(["compare", *files, "--fail-over", "5"], standalone_mode=False)


def test_the_answer_is_the_fastest_setting_and_a_p99_needs_a_hundred_frames():
    rows = [ROW, replace(ROW, precision="int8", host_to_host=921.6, latency_runs=100), RIVAL]
    comparison = Comparison("compact", 64, 64, "A", None, rows=rows)
    (pick,) = tables.of_picks([comparison]).rows
    assert pick["use"] == "--backend fused --precision int8"
    assert (pick["720p frames a second"], pick["a gigapixel takes"]) == ("1,000", "1.1 s")
    assert [row["p99 ms"] for row in tables.of_speed(comparison)[0].rows] == ["", "4", ""]


def test_noise_and_a_slower_rival_are_no_regression(compare):
    second = [replace(ROW, host_to_host=370, psnr_from_fp32=60), replace(RIVAL, on_device=1)]
    assert compare([ROW, RIVAL], second, "--fail-over", "5")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"on_device": 360}, "10.0% slower"),
        ({"host_to_host": 190}, "50.0% slower"),
        ({"psnr_from_fp32": 50}, "fallen to 50.0 dB"),
        ({"precision": "int8"}, "is missing"),
    ],
)
def test_a_regression_fails_and_is_named(compare, capsys, change, cause):
    with pytest.raises(BackendError, match="1 of our figures"):
        compare([ROW], [replace(ROW, **change)], "--fail-over", "5")
    assert cause in capsys.readouterr().out


@pytest.mark.parametrize("content", ["[", json.dumps({"format_version": 1, "command": "drift"})])
def test_another_file_is_refused(tmp_path, content):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match="not from rs-bench speed"):
        cli.app(["compare", *[str(tmp_path / "a.json")] * 2], standalone_mode=False)
