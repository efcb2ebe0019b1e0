"""One block of a cloud mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rs_engine.files.jobs.patch import Patch, filled
from rs_engine.files.write.contract import Picture
from rs_engine.pictures import clouds
from rs_engine.pictures.values import ValueRange
from rs_engine.pipeline import tiling
from rs_engine.pipeline.pending import Pending
from rs_engine.pipeline.pipeline import Pipeline, Progress
from rs_engine.pixels import Pixels


@dataclass(frozen=True)
class Masker:
    """Runs a cloud model. It sees a collar as it is, since burnt-out clouds look the same."""

    pipeline: Pipeline
    bands: Sequence[int]  # the places of those that the model takes, in its order
    value_range: ValueRange  # of all the scene's bands
    shadows: bool = False
    probability: bool = False

    @property
    def margin(self) -> int:
        return tiling.context(self.pipeline.info)[0]

    @property
    def multiple(self) -> int:
        return tiling.context(self.pipeline.info)[1]

    def normalised(self, patch: Patch) -> Pixels:
        return self.value_range.select(self.bands).normalise(filled(patch.area.bands(self.bands)))

    def start(self, patch: Patch, progress: Progress) -> Pending[Picture]:
        needed, count = patch.wanted & patch.area.footprint, 1 + self.shadows
        shown = patch.placement.nearest(patch.area.bands(self.bands).footprint[patch.keep])
        shown = shown if patch.inside is None else shown & patch.inside

        def finish(chances: Pixels) -> Picture:
            chances = patch.placement.nearest(chances[..., :count])
            if self.probability:
                pixels = chances / np.float32(255 if chances.dtype == np.uint8 else 1)
            else:
                pixels = clouds.as_classes(chances)
            pixels[~shown] = np.nan if self.probability else clouds.NO_DATA
            return Picture(pixels, None if shown.all() else shown)

        if not needed.any():
            return Pending(lambda: finish(np.zeros((*shown.shape, count), np.uint8)))
        some = None if needed[patch.keep].all() else needed
        unit = self.normalised(patch)
        return self.pipeline.start_normalised(unit, progress, some, patch.keep).then(finish)
