"""A Jetson, whose rails, clocks and thermal zones are files."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rs_bench.speed.results import Conditions

SYSTEM = Path("/sys")
_GPUS = ("*.g[ap]*", "gpu-gpc-*")  # an Orin's, and a Thor's
_TOTAL = "VDD_IN"
_COUNTED_ELSEWHERE = ("VDDQ_VDD2_1V8AO",)  # an AGX Orin's memory, which is part of VIN_SYS_5V0


def rails() -> dict[str, float]:
    """The power of each rail in watts. There are none on any other machine."""
    found = {}
    for label in SYSTEM.glob("bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in[1-3]_label"):
        with suppress(OSError):
            files = (label.with_name(f"{kind}{label.name[2]}_input") for kind in ("in", "curr"))
            millivolts, milliamperes = (int(file.read_text()) for file in files)
            found[label.read_text().strip()] = millivolts * milliamperes / 1e6
    return found


class Jetson:
    """Power is the whole module's."""

    def __init__(self) -> None:
        self._over_currents = _over_currents()

    def power_mode(self) -> str | None:
        if not shutil.which("nvpmodel"):
            return None
        said = subprocess.run(["nvpmodel", "-q"], capture_output=True, text=True, check=False)
        lines = [line for line in said.stdout.splitlines() if "Power Mode:" in line]
        return lines[0].partition("Mode:")[2].strip() if lines else None

    def read(self) -> Conditions:
        watts = {name: value for name, value in rails().items() if name not in _COUNTED_ELSEWHERE}
        hertz = [int(text) for gpu in _GPUS for _, text in _files(f"class/devfreq/{gpu}/cur_freq")]
        heat = [int(text) for _, text in _files("class/thermal/thermal_zone*/temp")]
        cooling = [
            path.with_name("type").read_text().strip()
            for path, text in _files("class/thermal/cooling_device*/cur_state")
            if int(text)
        ]
        throttling = [kind for kind in cooling if "freq" in kind or "throttle" in kind]  # no fan
        before, self._over_currents = self._over_currents, _over_currents()
        return Conditions(
            watts.get(_TOTAL, sum(watts.values())),
            max(hertz) / 1e6 if hertz else None,
            max(heat) / 1e3 if heat else None,
            (*throttling, *["over-current"] * (self._over_currents > before)),
        )


def _over_currents() -> int:
    """Since boot. The hardware throttles for these by itself, and no cooling device shows it."""
    return sum(int(text) for _, text in _files("class/hwmon/hwmon*/oc[1-3]_event_cnt"))


def _files(pattern: str) -> Iterator[tuple[Path, str]]:
    for path in SYSTEM.glob(pattern):
        # The zone of a unit that is powered down cannot be read.
        with suppress(OSError), path.open("rb", buffering=0) as file:
            if text := file.read(64):
                yield path, text.decode()
