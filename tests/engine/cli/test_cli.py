import subprocess
import sys

import pytest
from PIL import Image

from support.commands import assert_fails, run, without
from support.graphs import picture


@pytest.mark.parametrize(
    "command", ["rs-infer", "rs-build", "rs-export", "rs-bench", "rs-train", "rs-stream"]
)
def test_help_imports_nothing_heavy(command):
    result = run(command, "--help", before=without("numpy", "onnx", "torch"))
    assert (result.returncode, result.stdout[:6]) == (0, "Usage:")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing\n[red].png", "out.png"], r"missing\n[red].png does not exist"),
        (["in.png", "out.png", "--model", "rrdb_wgan"], "rs-export"),
        (["in.png", "out.png", "--backend", "tensorrt", "--device", "99"], "tensorrt"),
        (["in.png", "out.png", "--backend", "gpu"], "--backend"),
        (["in.png"], "OUTPUT"),
        (["in.png", "out.png", "--window", "1,2,x"], "--window takes whole numbers"),
    ],
)
def test_an_error_is_one_line(tmp_path, arguments, cause):
    Image.fromarray(picture(8, 8)).save(tmp_path / "in.png")
    assert_fails(run("rs-infer", *arguments, cwd=tmp_path), cause)


def test_no_telemetry_is_loaded_and_no_socket_opened():
    script = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
def audit(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        os._exit(3)
sys.addaudithook(audit)
import numpy, rs_engine, rs_engine.system.libraries
rs_engine.Engine("tiny", backend="cpu")(numpy.zeros((4, 4), "uint8"))
rs_engine.system.libraries.onnxruntime()
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert "openvino" in sys.modules and "torch" not in sys.modules
assert not [name for name in sys.modules if name.startswith("openvino_telemetry")]
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
