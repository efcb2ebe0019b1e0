"""Runs each step in a process of its own, with a time limit, and keeps its output."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_BUSY_PERCENT, _SECONDS_TO_GO_IDLE = 10, 5


@dataclass(frozen=True)
class Step:
    """One `python -m` command. `share` is its part of the time, beside the other steps'."""

    name: str
    command: Sequence[object]
    share: float = 1


@dataclass(frozen=True)
class Ended:
    """How a step went."""

    name: str
    verdict: str
    seconds: float
    last_line: str


def run(step: Step, folder: Path, seconds: float) -> Ended:
    log, began = folder / f"{step.name}.log", time.monotonic()
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", *map(str, step.command)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        verdict = "failed" if process.wait(seconds) else "done"
    except subprocess.TimeoutExpired:
        verdict = "out of time"
    finally:
        with suppress(ProcessLookupError):  # its compilers too
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # one that hangs in the driver may never end
            process.wait(_SECONDS_TO_GO_IDLE)
    lines = log.read_text(errors="replace").strip().splitlines() or [""]
    return Ended(step.name, verdict, time.monotonic() - began, lines[-1].strip("= "))


def gpu_goes_idle() -> bool:
    """Whether GPU 0 is idle, or soon becomes so. One that does not say counts as idle."""
    if not (tool := shutil.which("nvidia-smi")):
        return True
    query = [tool, "--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    for _ in range(2 * _SECONDS_TO_GO_IDLE):
        try:
            load = subprocess.run(query, capture_output=True, text=True, timeout=5).stdout.strip()
        except subprocess.TimeoutExpired:
            return False
        if not load.isdecimal() or int(load) < _BUSY_PERCENT:
            return True
        time.sleep(0.5)
    return False
