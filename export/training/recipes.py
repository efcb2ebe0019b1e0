"""What sets each model's training apart. docs/training.md gives the reasons."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from torch import Tensor, nn, optim

from rs_export.generators.base import Generator
from rs_export.generators.baselines import Espcn, Fcn, Fsrcnn, Srcnn, Srgan, Vdsr
from rs_export.generators.cloud import CloudNet
from rs_export.generators.compact import Compact
from rs_export.generators.edge import EdgeNet
from rs_export.generators.rrdb import Rrdb
from rs_export.generators.wavelet import WaveletNet
from rs_export.training.adversarial_losses import CrossEntropy, Game, Wasserstein
from rs_export.training.critics import MaskCritic, dense_critic, srgan_critic

Terms: TypeAlias = dict[str, float]
"""The weight of each of losses.LOSSES, and of "shift", "perceptual" and "adversarial"."""

NewOptimiser: TypeAlias = Callable[[Iterable[Tensor]], optim.Optimizer]


@dataclass(frozen=True)
class Adversary:
    critic: Callable[[int], nn.Module]  # given the side of the pictures that it will judge
    game: Game
    terms: Terms
    rate: float
    optimiser: NewOptimiser = optim.Adam  # for both networks
    critic_steps: int = 1


@dataclass(frozen=True)
class Recipe:
    generator: Callable[[], Generator]
    terms: Terms
    rate: float
    steps: int
    batch: int
    patch: int  # of the input
    adversary: Adversary | None = None


_MSE, _MASK = {"mse": 1.0}, {"cross_entropy": 1.0, "overlap": 1.0}
_STEADY = {"shift": 0.05}
_FAITHFUL = {"log_mse": 1.0} | _STEADY
_SRGAN = {"perceptual": 6e-3, "adversarial": 1e-3}

RECIPES = {
    "rrdb_wgan": Recipe(
        Rrdb, {"log_mse": 1.0, "shift": 0.2}, rate=5e-4, steps=20_000, batch=16, patch=32,
        adversary=Adversary(
            srgan_critic, Wasserstein(clip=0.01), {"perceptual": 1, "adversarial": 1e-3},
            rate=1e-4, optimiser=optim.RMSprop,
        ),
    ),
    "edge_gan": Recipe(
        EdgeNet, _FAITHFUL, rate=1e-3, steps=20_000, batch=128, patch=24,
        adversary=Adversary(
            dense_critic, Wasserstein(penalty=10), _MSE | _SRGAN | {"variation": 2e-8},
            rate=2e-4, optimiser=partial(optim.Adam, betas=(0.5, 0.9)),
        ),
    ),
    "wavelet_gan": Recipe(
        WaveletNet, {"log_sub_bands": 1} | _STEADY, rate=1e-3, steps=100_000, batch=16, patch=22,
        adversary=Adversary(srgan_critic, CrossEntropy(), {"sub_bands": 1} | _SRGAN, rate=2e-4),
    ),
    "cloud_gan": Recipe(
        CloudNet, _MASK, rate=2e-3, steps=10_000, batch=16, patch=192,
        adversary=Adversary(
            MaskCritic, CrossEntropy(), _MASK | {"adversarial": 0.01}, rate=1e-4, critic_steps=2
        ),
    ),
    "compact": Recipe(Compact, _FAITHFUL, rate=8e-4, steps=70_000, batch=48, patch=48),
    "tiny": Recipe(partial(Compact, width=32, depth=8), _FAITHFUL, 2e-3, 65_000, 48, 48),
    "nano": Recipe(partial(Compact, width=16, depth=5), _FAITHFUL, 4e-3, 65_000, 48, 48),
    "srgan": Recipe(
        Srgan, _MSE, rate=1e-3, steps=100_000, batch=16, patch=24,
        adversary=Adversary(srgan_critic, CrossEntropy(), _SRGAN, rate=1e-4),
    ),
    "srcnn": Recipe(Srcnn, _MSE, rate=1e-3, steps=50_000, batch=16, patch=24),
    "fsrcnn": Recipe(Fsrcnn, _MSE, rate=2e-3, steps=50_000, batch=16, patch=24),
    "espcn": Recipe(Espcn, _MSE, rate=2e-3, steps=50_000, batch=16, patch=24),
    "vdsr": Recipe(Vdsr, _MSE, rate=3e-4, steps=50_000, batch=16, patch=24),
    "fcn": Recipe(Fcn, _MASK, rate=2e-3, steps=10_000, batch=16, patch=192),
}  # fmt: skip
