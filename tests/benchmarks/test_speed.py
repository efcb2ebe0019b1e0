import json

import pytest

from rs_bench import speed
from rs_bench.measurement import steady_state
from rs_bench.subject import prepared
from rs_engine.cuda.context import Device
from support import graphs
from support.commands import assert_fails, run, without

QUICK = ("speed", "--model", "tiny", "--size", "24x16", "--seconds", "0", "--cpu")


def test_rivals_run_beside_us_on_the_same_frame(tmp_path):
    result = run(
        "rs-bench", *QUICK, "--only", "cpu,eager,onnxruntime", "--json", tmp_path / "a.json"
    )
    assert result.returncode == 0
    (comparison,) = json.loads((tmp_path / "a.json").read_text())["results"]
    assert [*{row["name"]: 0 for row in comparison["rows"]}] == [
        "rs-engine cpu",
        "PyTorch eager",
        "ONNX Runtime",
    ]
    for row in comparison["rows"]:
        assert row["name"] in result.stdout
        assert row["megapixels_per_second"] == pytest.approx(24 * 16 / 1e3 / row["milliseconds"])
        assert row["psnr_from_fp32"] > 40


def test_our_rows_need_no_torch_and_skips_are_named():
    result = run("rs-bench", *QUICK, before=without("torch"))
    assert "rs-engine cpu" in result.stdout
    assert "skipped compile: it needs torch" in result.stdout


def test_a_gpu_gets_a_row_on_the_device_and_one_host_to_host(fake_gpu, tmp_path):
    fake_gpu.launcher = lambda *_: (lambda: None, [], [])  # only the clock matters here
    path = str(graphs.write(tmp_path, graphs.srvgg))
    with prepared(path, None, None) as subject:
        rows = speed.compare(subject, (4, 3), Device.find(0), ["fused"], 0, lambda _: None).rows
    assert [row.scope for row in rows] == ["on the device", "host to host"]
    assert rows[0].milliseconds == 6  # the fake's clock: a status reset and five kernels


def test_steady_state_leaves_out_the_first_runs():
    times = iter([1.0, 1.0, *[0.5] * 10])
    assert steady_state(lambda repeats: [next(times) for _ in range(repeats)], 4) == [0.5] * 4


@pytest.mark.parametrize(
    ("option", "cause"), [("--size", "1920x1080"), ("--only", "fused, tensorrt")]
)
def test_a_bad_option_says_what_is_wanted(option, cause):
    assert_fails(run("rs-bench", "speed", option, "big"), cause)
