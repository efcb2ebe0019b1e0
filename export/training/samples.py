"""Pairs of input and truth. Each depends only on its number, so a run can go on from any step."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from rs_engine.pipeline.pipeline import band_groups
from rs_engine.pixels import Pixels
from rs_export.training import synthetic
from rs_export.training.degradation import DEGRADATIONS
from rs_export.training.imagery import Imagery

VALIDATION_SAMPLES = 144

_LINK_SHARE_OF_FIELD = 15 / 65
_GRAIN_SHARE, _LINED_SHARE, _GREY_SHARE, _SHUFFLED = 0.06, 0.05, 0.04, 0.3


class Samples(Dataset[tuple[Tensor, Tensor]], ABC):
    """Training and validation pairs, in 8 bits with their bands first."""

    kinds: list[str]  # of input; the validation pairs take them in turn

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def __getitem__(self, number: int) -> tuple[Tensor, Tensor]:
        return _tensors(self._training_pair(np.random.default_rng([self._seed, 0, number])))

    def validation(self) -> tuple[Tensor, Tensor]:
        """The validation inputs and truths: the same for every seed, so that runs compare."""
        pairs = [
            _tensors(self._validation_pair(number, np.random.default_rng([0, 1, number])))
            for number in range(VALIDATION_SAMPLES)
        ]
        inputs, truths = zip(*pairs, strict=True)
        return torch.stack(inputs), torch.stack(truths)

    @abstractmethod
    def _training_pair(self, random: np.random.Generator) -> tuple[Pixels, Pixels]: ...

    @abstractmethod
    def _validation_pair(
        self, number: int, random: np.random.Generator
    ) -> tuple[Pixels, Pixels]: ...


class UpscaleSamples(Samples):
    """Truths from each of `sources` in equal parts, with a little generated grain."""

    def __init__(
        self, sources: Sequence[Imagery], patch: int, scale: int, field_share: float, seed: int
    ) -> None:
        super().__init__(seed)
        self._sources, self._side, self._scale = sources, patch * scale, scale
        link = field_share * _LINK_SHARE_OF_FIELD
        shares = {"clean": 1 - field_share, "camera": field_share - link, "link": link}
        self._shares = {kind: share for kind, share in shares.items() if share}
        self.kinds = list(self._shares)

    def _training_pair(self, random: np.random.Generator) -> tuple[Pixels, Pixels]:
        if random.random() < _GRAIN_SHARE:
            truth = synthetic.grain(self._side, random)
        else:
            source = self._sources[int(random.integers(len(self._sources)))]
            (truth,) = turned([self._truth(source, random, validation=False)], random)
            truth = truth[..., random.permutation(3)] if random.random() < _SHUFFLED else truth
        if random.random() < _LINED_SHARE:
            truth = synthetic.with_thin_lines(truth, random)
        return self._degraded(truth, random.choice(self.kinds, p=[*self._shares.values()]), random)

    def _validation_pair(self, number: int, random: np.random.Generator) -> tuple[Pixels, Pixels]:
        turn, kind = divmod(number, len(self.kinds))
        truth = self._truth(self._sources[turn % len(self._sources)], random, validation=True)
        return self._degraded(truth, self.kinds[kind], random)

    def _truth(self, source: Imagery, random: np.random.Generator, *, validation: bool) -> Pixels:
        patch = source.patch(self._side, random, validation=validation)
        groups = band_groups(patch.pixels, 3)  # as the engine will show them to the network
        group = groups[random.integers(len(groups))]
        if random.random() < _GREY_SHARE:
            group = group[..., [random.integers(group.shape[2])]]
        return np.broadcast_to(group, (self._side, self._side, 3))

    def _degraded(
        self, truth: Pixels, kind: str, random: np.random.Generator
    ) -> tuple[Pixels, Pixels]:
        truth = np.ascontiguousarray(truth)
        return DEGRADATIONS[kind](truth, self._scale, random), truth


def turned(pictures: Iterable[Pixels], random: np.random.Generator) -> list[Pixels]:
    """The pictures, all flipped and rotated in the same one of the eight ways."""
    turns, flip = int(random.integers(4)), random.choice([-1, 1])
    return [np.rot90(picture[::flip], turns) for picture in pictures]


def _tensors(pair: tuple[Pixels, Pixels]) -> tuple[Tensor, Tensor]:
    source, truth = (torch.from_numpy(x.transpose(2, 0, 1).copy()) for x in pair)
    return source, truth
