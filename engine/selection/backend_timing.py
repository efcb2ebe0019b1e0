"""Finds which backend is fastest for a model on a GPU, once, and remembers it."""

from collections.abc import Callable, Sequence

from rs_engine.backends.contract import PlanRequest
from rs_engine.config import Backend
from rs_engine.graph.info import ModelInfo
from rs_engine.pictures.patterns import generated_tiles
from rs_engine.pipeline.runners.contract import Tile
from rs_engine.pipeline.runners.device import DeviceRunner
from rs_engine.pixels import Shape
from rs_engine.selection import registry
from rs_engine.system import cache, libraries

TRIAL_SIDE = 512
_REPEATS = 5


def fastest(
    names: Sequence[Backend], open_: Callable[[Backend], DeviceRunner | None], request: PlanRequest
) -> tuple[Backend, DeviceRunner] | None:
    """The fastest backend and its runner. `open_` gives None for one that cannot run."""
    (model, precision, largest, _), gpu = request, request.gpu
    versions = libraries.versions(["rs-engine", *registry.packages()])
    facts = (model.digest, precision, gpu.name, gpu.multiprocessors, largest, versions)
    key = ["fastest", *map(str, facts)]
    winner = next((name for name in names if name.encode() == cache.read(key)), None)
    if winner and (runner := open_(winner)):
        return winner, runner
    runners: dict[Backend, DeviceRunner] = {}
    try:
        runners.update((name, runner) for name in names if (runner := open_(name)))
        if len(runners) < 2:  # not remembered: what kept the others out may pass
            return runners.popitem() if runners else None
        tile = _trial(model.info, largest)
        winner = min(runners, key=lambda name: min(runners[name].time([tile], _REPEATS)))
        cache.write(key, winner.encode())
        return winner, runners.pop(winner)
    finally:
        for loser in runners.values():
            loser.close()


def _trial(info: ModelInfo, largest: Shape) -> Tile:
    side = max(info.size_multiple, TRIAL_SIDE - TRIAL_SIDE % info.size_multiple)
    height, width = info.fixed_size or (min(side, largest.height), min(side, largest.width))
    (tile,) = generated_tiles(1, height, width, info.bands)
    return Tile.whole(tile, info)
