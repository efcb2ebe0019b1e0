"""The check that a plan draws its model's picture, made once on each device and remembered."""

from collections.abc import Iterator
from functools import cached_property
from math import isqrt

import numpy as np

from rs_engine.backends.contract import BYTES
from rs_engine.config import DEFAULT_MIN_PSNR, Precision
from rs_engine.cuda.context import Device
from rs_engine.errors import DriftError, NumericError
from rs_engine.models.model import Model
from rs_engine.pipeline.pipeline import Pipeline
from rs_engine.pixels import DType, Pixels, round_up
from rs_engine.selection import drift
from rs_engine.selection.drift import Drift
from rs_engine.selection.halo import SEAMLESS
from rs_engine.system.cache import cached

# In dB from FP32. Right plans of our own models have about 62 in FP16.
_LEAST_PSNR: dict[Precision, float] = {"fp32": 65.0, "fp16": 55.0}
_FP16_SHORTCUT_PSNR = 58.0
_BF16_SHORTCUT_SHIFT = 0.08  # in levels
_SIMULATION_ALLOWANCE = 3.0
# Two right INT8 runs round differently, and generated tiles are not what was calibrated on.
_INT8_ALLOWANCE = 6.0
_SMALL_TILE = (40, 72)
_PERIODS = (23, 37)  # primes, so that no slip by a strip or a ring's length can hide
# Sixteen rows of 64 pixels for each of four workers: every ring of rows wraps several times.
_PIXELS_A_MULTIPROCESSOR = 4096
_REVISION = "2"


class FirstLoadCheck:
    """The check for one model and dtype of pixels. Its references serve every plan tried."""

    def __init__(self, model: Model, dtype: DType) -> None:
        self._model, self.dtype = model, dtype

    def require(self, pipeline: Pipeline, gpu: Device | None, *, is_shortcut: bool) -> None:
        """Raises DriftError unless the plan draws the right picture. Either verdict is cached."""
        runner = pipeline.runner
        with runner.using_plan() as plan:
            facts = (plan.identity, runner.precision, runner.device_name, pipeline.largest)

        def fault() -> bytes:
            try:
                for found in self._drifts(pipeline, gpu):
                    if not self._is_close(found, runner.precision, is_shortcut):
                        return f"its plan draws a wrong picture: {found}".encode()
            except NumericError as error:
                return str(error).encode()
            return b""

        limits = (self.dtype, is_shortcut, self._model.info.min_psnr)
        if found := cached(["checked", _REVISION, self._model.digest, str(facts + limits)], fault):
            raise DriftError(found.decode())

    def _drifts(self, pipeline: Pipeline, gpu: Device | None) -> Iterator[Drift]:
        tiles, references = self._small
        yield Drift.between(pipeline.map(tiles), references)
        if pipeline.largest.batch > 1:
            yield drift.in_full_batches(pipeline, tiles, references)
        info = self._model.info
        if gpu and not info.fixed_size and info.halo_error <= SEAMLESS:
            frame, reference = self._large(isqrt(gpu.multiprocessors * _PIXELS_A_MULTIPROCESSOR))
            for _ in range(2):  # launched one by one, and then as a captured graph
                yield Drift.between(pipeline.map([frame]), [reference])

    def _is_close(self, found: Drift, precision: Precision, is_shortcut: bool) -> bool:
        budget = min(self._model.info.min_psnr, DEFAULT_MIN_PSNR)
        if precision == "int8":
            return found.worst >= budget - _INT8_ALLOWANCE
        if precision == "fp16" and is_shortcut:
            return found.worst >= _FP16_SHORTCUT_PSNR
        if precision == "bf16" and is_shortcut and found.shift > _BF16_SHORTCUT_SHIFT:
            return False
        if found.worst >= _LEAST_PSNR.get(precision, budget):
            return True
        # Some models lose more than that to FP16 itself, whatever runs them.
        return precision == "fp16" and found.worst >= max(budget, self._least_by_simulation)

    @cached_property
    def _least_by_simulation(self) -> float:
        tiles, references = self._small
        try:
            results = list(drift.simulated_pipeline(self._model).map(tiles))
        except NumericError:
            return np.inf
        return Drift.between(results, references).worst - _SIMULATION_ALLOWANCE

    @cached_property
    def _small(self) -> tuple[list[Pixels], list[Pixels]]:
        tiles = self._tiles(2, *_SMALL_TILE)
        return tiles, list(self._reference.map(tiles))

    @cached_property
    def _reference(self) -> Pipeline:
        return drift.reference_pipeline(self._model)

    def _large(self, side: int) -> tuple[Pixels, Pixels]:
        """A periodic frame and its result, for which the CPU runs only one period and its halo."""
        info = self._model.info
        periods = [round_up(period, info.size_multiple) for period in _PERIODS]
        (pattern,) = self._tiles(1, *periods)
        sizes = [round_up(period + 2 * info.halo, info.size_multiple) for period in periods]
        frame = pattern[np.ix_(*(np.arange(n) % p for n, p in zip(sizes, periods, strict=True)))]
        result = np.atleast_3d(self._reference.start(frame).result())
        for axis, (size, period) in enumerate(zip(sizes, periods, strict=True)):
            middle = np.arange(info.halo, info.halo + period)
            repeats = np.tile(middle, max(0, side - size) // period + 1)
            places = np.r_[: info.halo, repeats, info.halo : size]
            enlarged = (places[:, None] * info.scale + np.arange(info.scale)).ravel()
            frame, result = frame.take(places, axis), result.take(enlarged, axis)
        return frame, result[..., 0] if info.task == "clouds" else result

    def _tiles(self, count: int, height: int, width: int) -> list[Pixels]:
        tiles = drift.tiles_for(self._model.info, count, height, width)
        return tiles if self.dtype == BYTES else [tile / np.float32(255) for tile in tiles]
