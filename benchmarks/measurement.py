"""One contender's timings, with its warm-up kept apart from its steady state."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import ceil
from typing import Literal, TypeAlias

from rs_engine.pixels import Pixels

Scope: TypeAlias = Literal["on the device", "host to host"]
Timer: TypeAlias = Callable[[int], list[float]]
"""Runs the frame that many times, and gives the seconds of each."""

_FEWEST_RUNS, _MOST_RUNS = 3, 2000


@dataclass(frozen=True)
class Contender:
    """Ready to be timed: it has made its first result."""

    name: str
    precision: str
    timers: dict[Scope, Timer]
    result: Pixels = field(repr=False)


@dataclass(frozen=True)
class Row:
    name: str
    precision: str
    scope: Scope
    warm_up_seconds: float  # loading, compiling and the first frame
    runs: int
    milliseconds: float  # the median
    megapixels_per_second: float  # of input
    psnr_from_fp32: float


def steady_state(timer: Timer, seconds: float) -> list[float]:
    """Every contender runs for about as long, so that all meet the same power limit."""
    estimate = statistics.median(timer(_FEWEST_RUNS - 1))
    return timer(min(_MOST_RUNS, max(_FEWEST_RUNS, ceil(seconds / estimate))))


def wall_clock(run: Callable[[], object]) -> Timer:
    return lambda repeats: intervals(run() for _ in range(repeats))


def intervals(results: Iterator[object]) -> list[float]:
    seconds, start = [], time.perf_counter()
    for _ in results:
        now = time.perf_counter()
        seconds.append(now - start)
        start = now
    return seconds
