"""A contender that is ready to be timed, and how its steady state is taken."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import ceil
from statistics import fmean
from typing import TypeAlias

from rs_engine.pixels import Pixels

Timer: TypeAlias = Callable[[int], list[float]]
"""Runs the frame that many times, and gives the seconds of each."""

_FEWEST_RUNS, _MOST_AT_ONCE = 3, 1000


@dataclass(frozen=True)
class Ready:
    """A contender that has made its first result, and its timers."""

    result: Pixels
    single: Timer  # one frame at a time: on a rival's own device, or else host to host
    on_device: Timer | None = None
    pipelined: Timer | None = None  # host to host
    transfers: dict[str, Timer] = field(default_factory=dict)


def steady_state(timer: Timer, seconds: float) -> list[float]:
    """Each run's time, over about `seconds`, so that all contenders meet the same power limit."""
    estimate, times = timer(1)[0], list[float]()
    while (wanted := max(_FEWEST_RUNS - len(times), ceil((seconds - sum(times)) / estimate))) > 0:
        times += timer(min(wanted, _MOST_AT_ONCE))
        estimate = fmean(times)
    return times


def wall_clock(run: Callable[[], object]) -> Timer:
    return lambda repeats: intervals(run() for _ in range(repeats))


def intervals(results: Iterator[object]) -> list[float]:
    seconds, start = [], time.perf_counter()
    for _ in results:
        now = time.perf_counter()
        seconds.append(now - start)
        start = now
    return seconds
