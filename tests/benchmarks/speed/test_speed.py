import json
import re
import sys
from types import SimpleNamespace

import pytest

from rs_bench import cli
from rs_bench.speed import peak, sweep
from rs_bench.speed.sensors import jetson
from rs_bench.speed.timing import steady_state
from rs_engine.selection.loading import load_model
from support import graphs
from support.commands import assert_fails, run, without

pytestmark = pytest.mark.slow

QUICK = ("speed", "--model", "tiny", "--size", "24x16", "--seconds", "0", "--cpu")


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs rs-bench speed in this process, with no torch, and gives its comparisons."""
    monkeypatch.setattr(peak, "installed", lambda _: False)
    monkeypatch.setattr(peak, "_CHANNELS", {False: 16, True: 16})
    peak.peak.cache_clear()

    def speed(options, *files):
        saved = ["--json", tmp_path / "a.json", *files]
        cli.app(
            ["speed", "--seconds", "0", *options.split(), *map(str, saved)], standalone_mode=False
        )
        return json.loads((tmp_path / "a.json").read_text())["results"]

    return speed


@pytest.fixture
def idle_gpu(fake_gpu):
    """Only its clock runs: a millisecond for each kernel."""
    fake_gpu.launcher = lambda *_: (lambda: None, [], [])
    return fake_gpu


def test_rivals_run_beside_us_on_the_same_frame(tmp_path, imagery):
    files = ("--json", tmp_path / "a.json", "--html", tmp_path / "a.html", "--data", imagery)
    result = run("rs-bench", *QUICK, "--only", "cpu,eager,onnxruntime", *files)
    assert result.returncode == 0, result.stderr
    saved = json.loads((tmp_path / "a.json").read_text())
    assert "openvino" in saved["machine"]["versions"]
    (comparison,), page = saved["results"], (tmp_path / "a.html").read_text("utf-8")
    names = [*dict.fromkeys(row["name"] for row in comparison["rows"])]
    assert names == ["rs-engine cpu", "PyTorch eager", "ONNX Runtime"]
    for row in comparison["rows"]:
        assert row["name"] in result.stdout
        assert row["name"] in page
        assert row["host_to_host"] == pytest.approx(24 * 16 / 1e3 / row["latency_ms"][0])
        assert row["latency_ms"] == sorted(row["latency_ms"])
        assert row["psnr_from_fp32"] > 40
        assert row["cold_start"] > 0
        assert row["share_of_peak"] > 0
    kinds = re.findall(r'src="([^;]*)', page)
    assert kinds.count("data:image/svg+xml") == 2
    assert kinds.count("data:image/png") == len(kinds) - 2 >= 6


def test_our_rows_need_no_torch_and_skips_are_named():
    result = run("rs-bench", *QUICK, before=without("torch"))
    assert "rs-engine cpu" in result.stdout
    assert "torch.compile fp32: it needs torch" in result.stdout


def test_with_no_gpu_its_backends_are_listed_as_skipped(bench, no_gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "installed", lambda _: False)
    (comparison,) = bench(
        "--model nano --size 16 --minutes 1 --no-cold", "--html", tmp_path / "a.html"
    )
    assert comparison["skipped"]["fused"] == "no GPU was found"
    assert "image/png" not in (tmp_path / "a.html").read_text("utf-8")  # generated frames are noise


def test_a_sweep_on_a_gpu(bench, idle_gpu, tmp_path):
    model = graphs.write(tmp_path, graphs.srvgg)
    options = "--only fused --precision fp16 --size 20x10,100x10 --tile 64 --batch 1,2 --slots 1,3"
    small, wide = bench(options, "--model", model)
    assert [row["setting"] for row in wide["rows"]] == [
        f"tile 64, batch {batch}, slots {slots}" for batch in (1, 2) for slots in (1, 3)
    ]
    # Four kernels a batch, and the wide frame is two tiles.
    assert [row["on_device"] for row in small["rows"]] == pytest.approx([200 / 4e3] * 4)
    assert [row["on_device"] for row in wide["rows"]] == pytest.approx([0.125, 0.125, 0.25, 0.25])
    assert [bool(c["rows"][0]["cold_start"]) for c in (small, wide)] == [True, False]
    for row in wide["rows"]:
        assert row["shares"] == {"upload": 0, "download": 0, "compute": 1}
        assert min(row["device_mb"], row["warm_start"], row["host_to_host"]) > 0
    assert "TensorRT is not installed" in wide["skipped"]["the fp16 peak"]


def test_one_command_builds_and_times_tensorrt(bench, fake_tensorrt, tmp_path, imagery):
    model = graphs.write(tmp_path, graphs.srvgg)
    options = "--only tensorrt,plain-tensorrt --size 32 --no-cold"
    (comparison,) = bench(options, "--model", model, "--tiles", imagery)
    rows = comparison["rows"]
    assert [(row["name"], row["precision"]) for row in rows] == [
        (name, form) for name in ("rs-engine tensorrt", "TensorRT") for form in ("fp16", "int8")
    ]
    for half, whole in (rows[:2], rows[2:]):
        assert half["psnr_from_fp32"] > whole["psnr_from_fp32"] > 40
    assert comparison["peak_teraflops"].keys() == {"fp16", "int8"}


def test_power_heat_and_throttling_come_from_nvml(bench, idle_gpu, tmp_path, monkeypatch):
    library = pytest.importorskip("pynvml")
    answers = {
        "nvmlInit": None,
        "nvmlDeviceGetHandleByPciBusId": SimpleNamespace(),
        "nvmlDeviceGetEnforcedPowerLimit": 700_000,
        "nvmlDeviceGetPowerUsage": 650_000,
        "nvmlDeviceGetClockInfo": 1400,
        "nvmlDeviceGetCurrentClocksEventReasons": library.nvmlClocksEventReasonSwPowerCap,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(library, name, lambda *_, answer=answer: answer)
    options = "--only fused --precision fp16 --size 10 --sustain 0.002"
    (comparison,) = bench(options, "--model", graphs.write(tmp_path, graphs.srvgg))
    (row,), last = comparison["rows"], comparison["sustained"][-1]
    expected = {"watts": 650, "megahertz": 1400, "celsius": None, "throttling": ["power cap"]}
    assert row["conditions"] == last["conditions"] == expected
    assert row["joules_per_megapixel"] == pytest.approx(650 / row["host_to_host"])
    assert comparison["power_mode"] == "limited to 700 W"
    assert last["seconds"] > 0.1


@pytest.mark.parametrize(
    ("labels", "watts"),
    [(["VDD_IN", "VDD_SOC"], 5), (["VDD_GPU_SOC", "VIN_SYS_5V0", "VDDQ_VDD2_1V8AO"], 15)],
)
def test_a_jetsons_rails(tmp_path, monkeypatch, labels, watts):
    files = {
        "class/devfreq/17000000.gpu/cur_freq": 918_000_000,
        "class/thermal/thermal_zone0/temp": 71_500,
        "class/thermal/thermal_zone1/temp": "",
        "class/hwmon/hwmon2/oc3_event_cnt": 7,
        "class/thermal/cooling_device0/type": "pwm-fan",
        "class/thermal/cooling_device0/cur_state": 2,
        "class/thermal/cooling_device1/type": "devfreq-17000000.gpu",
        "class/thermal/cooling_device1/cur_state": 1,
    }
    for i, label in enumerate(labels, start=1):
        rail = {f"in{i}_label": label, f"in{i}_input": 5000, f"curr{i}_input": 1000 * i}
        files |= {f"bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1/{k}": v for k, v in rail.items()}
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n" if value != "" else "")
    monkeypatch.setattr(jetson, "SYSTEM", tmp_path)
    sensor = jetson.Jetson()
    assert [*vars(sensor.read()).values()] == [watts, 918, 71.5, ("devfreq-17000000.gpu",)]
    (tmp_path / "class/hwmon/hwmon2/oc3_event_cnt").write_text("8\n")
    assert ["over-current" in sensor.read().throttling for _ in range(2)] == [True, False]


def test_rows_after_the_time_is_up_are_named(bench, capsys):
    with pytest.raises(Exception, match="nothing could be measured"):
        bench("--cpu --size 8 --only cpu --precision fp32 --minutes 0")
    assert "skipped rs-engine cpu fp32: the run's time was up" in capsys.readouterr().out


def test_a_name_stays_text_in_the_page(bench, tmp_path):
    name = "<b>$x_{.onnx" if sys.platform != "win32" else "&b$x_{.onnx"
    model = graphs.write(tmp_path, graphs.srvgg).rename(tmp_path / name)
    options = "--cpu --size 8 --only cpu --precision fp32"
    bench(options, "--model", model, "--html", tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "$x_{.onnx" in page
    assert name not in page


def test_the_operations_of_a_model():
    expected = 18 * (3 * 32 + 8 * 32 * 32 + 32 * 48)
    assert peak.operations_per_pixel(load_model("tiny")) == expected


def test_steady_state_leaves_out_the_first_run_and_fills_its_time():
    times = iter([1.0, *[0.5] * 10])
    assert steady_state(lambda repeats: [next(times) for _ in range(repeats)], 4) == [0.5] * 8


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--size", "1920x1080"), ("--only", "fused, tensorrt"), ("--json", "must end in .json")],
)
def test_a_bad_option_says_what_is_wanted(option, cause):
    assert_fails(run("rs-bench", "speed", option, "big"), cause)


def test_every_interface_is_timed(tmp_path, imagery):
    options = ("--size", "33x17", "--seconds", "0", "--json", tmp_path / "a.json")
    assert run("rs-bench", "interfaces", "--model", "tiny", *options).returncode == 0
    (timings,) = json.loads((tmp_path / "a.json").read_text())["results"]
    calls = [f"Engine {name}" for name in ("call", "map", "submit")]
    costs = ["A job with no network", "GDAL's cubic"]
    expected = [*calls, "rs-infer", "rs-infer", *costs, "rs-stream", "rs-infer"]
    assert ([row["interface"] for row in timings["rows"]], timings["skipped"]) == (expected, {})
