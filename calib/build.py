"""A model and some imagery in; a checked model in lower precision, and its plan, out."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rs_calib.faults import most_harmful_first
from rs_calib.gate import Gate, Verdict
from rs_calib.quantiser import Quantiser
from rs_calib.serving import Served, Settings, serving
from rs_calib.tiles import Tiles, tile_size
from rs_engine.backends.tensorrt.builder import logged_int8_layers
from rs_engine.backends.tensorrt.plan import TensorRtPlan
from rs_engine.errors import DriftError, InputError
from rs_engine.graph.precision import HALF, retype
from rs_engine.models.model import Model
from rs_engine.pipeline.pipeline import Progress
from rs_engine.pipeline.runners.contract import TilesOverflowedError
from rs_engine.pixels import Pixels
from rs_engine.selection.drift import Drift, reference_pipeline, tiles_for
from rs_engine.system import cache

_GENERATED_TILES = 16
_SEARCH_TILES = 4
_MARGIN = 0.25  # dB beyond a shortfall, so that one more round is usually the last


@dataclass(frozen=True)
class Build:
    """A model that has passed the gate, and what was learnt on the way."""

    model: Model
    verdict: Verdict
    checked_on: str
    int8_layers: int | None  # that read INT8, as the backend reports
    int8_writers: int | None  # those of them that also write it, as TensorRT reports
    plan: bytes | None  # TensorRT's
    kept_in_fp16: tuple[str, ...] = ()  # to meet the drift budget


Stage = Callable[[str], AbstractContextManager[Progress]]
"""Opens a named stage of the work, and gives the function to report its progress to."""


def _unwatched(_: str) -> AbstractContextManager[Progress]:
    return nullcontext(lambda _: None)


def build(
    source: Model,
    settings: Settings,
    tiles: Tiles | None = None,
    calibrated: Model | None = None,
    stage: Stage = _unwatched,
) -> Build:
    """Converts or calibrates a model, and passes it through the gate on its backend.

    `calibrated` is an existing INT8 form of `source`. A failed build leaves nothing.
    """
    if settings.precision == "int8" and not (tiles or calibrated):
        raise InputError("INT8 needs imagery like that which the model will see: give --tiles")
    generated = tiles_for((calibrated or source).info, _GENERATED_TILES, *tile_size(source.info))
    with stage("Running FP32"):
        gate = Gate(source, tiles.kept_apart if tiles else generated, settings.min_psnr)
    try:
        with cache.undone_on_failure():
            if settings.precision == "fp16":
                model = source.changed(partial(retype, to=HALF))
            elif calibrated:
                model = calibrated
            elif tiles:
                return _calibrate(source, tiles.calibration, gate, settings, stage)
            with stage("Building and checking"), serving(model, settings) as served:
                return _judged(served, gate, gate.measure(served.pipeline))
    except TilesOverflowedError as error:  # in FP32 the gate has already run it
        raise DriftError(
            f"FP16 overflow (activations pass 65,504, and become infinity or NaN) rules out "
            f"{settings.precision}. Run the model as it is, and precision auto will take fp32"
        ) from error


def _judged(served: Served, gate: Gate, drift: Drift) -> Build:
    verdict = gate.judge(served.pipeline, drift, serving=served.is_real)
    plan_bytes = served.recipe.plan() if served.recipe else None
    with served.pipeline.runner.using_plan() as plan:
        reading, writing = plan.int8_layers() if served.is_real else None, None
        if plan_bytes:
            here = isinstance(plan, TensorRtPlan) and plan.inspect()
            reading, writing = here or logged_int8_layers(plan_bytes) or (None, None)
    return Build(served.model, verdict, served.description, reading, writing, plan_bytes)


def _calibrate(
    source: Model, tiles: list[Pixels], gate: Gate, settings: Settings, stage: Stage
) -> Build:
    with stage("Calibrating") as progress:
        quantiser = Quantiser(source, tiles, progress)
    error = _error_meter(source, quantiser, tiles[:: -(-len(tiles) // _SEARCH_TILES)])
    suspects, in_int8 = most_harmful_first(quantiser.layers, error), list(quantiser.layers)
    while True:
        model = quantiser.write(in_int8)
        with stage("Building and checking"), ExitStack() as stack:
            try:
                served = stack.enter_context(serving(model, settings))
            except DriftError:
                # A very noisy graph can fail a right backend's own check. Then the search goes on.
                drift = gate.measure(reference_pipeline(model))
                if drift.mean >= settings.min_psnr:
                    raise
            else:
                drift = gate.measure(served.pipeline)
                if drift.mean >= settings.min_psnr:
                    kept = tuple(name for name in quantiser.layers if name not in in_int8)
                    return replace(_judged(served, gate, drift), kept_in_fp16=kept)
        with stage("Finding the layers at fault"):
            excess = error(in_int8) * (1 - 10 ** ((drift.mean - settings.min_psnr - _MARGIN) / 10))
            for name, harm in suspects:
                in_int8.remove(name)
                if (excess := excess - harm) <= 0:
                    break
        if not in_int8:
            raise DriftError(
                f"no layer can stay in INT8 at {settings.min_psnr:g} dB ({drift}): "
                "lower --min-psnr, or use fp16"
            )


def _error_meter(
    source: Model, quantiser: Quantiser, tiles: list[Pixels]
) -> Callable[[Sequence[str]], float]:
    """The error with some layers in INT8, in floats: 8 bits would hide one layer's."""
    images = [tile / np.float32(255) for tile in tiles]
    expected: list[Pixels] = []

    def error(layers: Sequence[str]) -> float:
        if not expected:
            expected.extend(reference_pipeline(source).map(images))
        results = list(reference_pipeline(quantiser.write(layers)).map(images))
        return float(np.mean(np.square(np.subtract(results, expected))))

    return error
