"""Says which model and region would keep up with a live source, from measured times."""

import time
from fractions import Fraction

import numpy as np

from rs_engine.engine import Engine
from rs_engine.pipeline.frames import Region, size_of
from rs_engine.video.monitor import Monitor

_FASTEST_MODEL = "tiny"
_HEADROOM = 0.7
_TRIAL_SIDE = {True: 192, False: 768}  # by whether it is a CPU
_STEP = 16


def advice(engine: Engine, model: str, region: Region, rate: Fraction, monitor: Monitor) -> str:
    height, width = size_of(region, 1)
    halo = engine.info.halo
    inference = engine.stats.p50 / 1e3 / engine.runner.depth / (height * width)
    encoding = monitor.encoding.read().p50 / 1e3 / (height * width)
    costs = {model: (inference, halo)}  # seconds a pixel
    if model != _FASTEST_MODEL:
        costs[_FASTEST_MODEL] = _cost_of_the_fastest(engine)
    ways = []
    for name, (cost, halo) in costs.items():
        # On a CPU the two share its cores.
        total = cost + encoding if engine.backend == "cpu" else max(cost, encoding)
        share = (_HEADROOM / float(rate) / total / (height * width)) ** 0.5
        down, across = (int(side * share - 2 * halo) // _STEP * _STEP for side in (height, width))
        if share >= 1:
            ways.append(f"--model {name}")
        elif min(down, across) > 0:
            left, top = (
                region[1].start + (width - across) // 2,
                region[0].start + (height - down) // 2,
            )
            ways.append(f"--model {name} --roi {left},{top},{across},{down}")
    if encoding > inference and engine.info.scale > 2:
        ways.append("--output-scale 2, which spares the encoder")
    doing = f"{monitor.figures()['rate']:.1f} of {float(rate):.0f} frames a second"
    return (
        f"keeping up with {doing}; try {', or '.join(ways) or 'a GPU: nothing here is fast enough'}"
    )


def _cost_of_the_fastest(engine: Engine) -> tuple[float, int]:
    side = _TRIAL_SIDE[engine.backend == "cpu"]
    with Engine(_FASTEST_MODEL, backend="cpu" if engine.backend == "cpu" else "auto") as fastest:
        fastest.warmup(side, side)
        start = time.perf_counter()
        fastest(np.zeros((side, side, 3), np.uint8))
        return (time.perf_counter() - start) / side**2, fastest.info.halo
