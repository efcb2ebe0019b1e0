"""Runs the project's commands as a user's shell would."""

import subprocess
import sys

MODULES = {
    "rs-infer": "rs_engine.cli.infer",
    "rs-build": "rs_calib.cli",
    "rs-export": "rs_export.cli",
    "rs-bench": "rs_bench.cli",
    "rs-stream": "rs_engine.cli.stream",
    "rs-train": "rs_export.training.cli",
}


def run(command, *arguments, cwd=None, before=""):
    """`before` is Python to run first, in the same process."""
    script = f"{before}\nfrom {MODULES[command]} import main; main()"
    call = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(call, cwd=cwd, capture_output=True, text=True, check=False)


def without(*packages):
    return f"import sys; sys.modules.update(dict.fromkeys({packages!r}))"


def assert_fails(result, cause):
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert cause in line
