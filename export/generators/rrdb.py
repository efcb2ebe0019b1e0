"""Residual-in-residual dense blocks: rrdb_wgan, ESRGAN and Real-ESRGAN."""

from math import isqrt

import torch
from torch import Tensor, nn
from torch.nn import functional

from rs_export.generators.base import (
    Generator,
    State,
    conv,
    count_keys,
    enlarged,
    full_precision,
    in_autocast_type,
    leaky,
)

PUBLISHED_SCALE, OUR_SCALE = 0.2, 0.1  # of the residuals


class DenseBlock(nn.Module):
    def __init__(self, width: int, growth: int, residual_scale: float) -> None:
        super().__init__()
        self.residual_scale = residual_scale
        for i in range(5):
            self.add_module(f"conv{i + 1}", conv(width + i * growth, growth if i < 4 else width))

    def forward(self, features: Tensor) -> Tensor:
        *growing, fusing = self.children()
        seen = [features]
        for layer in growing:
            seen.append(leaky(layer(torch.cat(seen, 1))))
        fused: Tensor = fusing(torch.cat(seen, 1))
        return features + self.residual_scale * fused


class ResidualGroup(nn.Module):
    def __init__(self, width: int, growth: int, residual_scale: float) -> None:
        super().__init__()
        self.residual_scale = residual_scale
        self.rdb1, self.rdb2, self.rdb3 = (
            DenseBlock(width, growth, residual_scale) for _ in range(3)
        )

    def forward(self, features: Tensor) -> Tensor:
        refined: Tensor = self.rdb3(self.rdb2(self.rdb1(features)))
        return features + self.residual_scale * refined


class Rrdb(Generator):
    """It doubles the size `doublings` times, after folding squares of `fold` pixels into bands."""

    signature = "conv_first.weight"

    def __init__(
        self,
        bands: int = 3,
        width: int = 64,
        growth: int = 32,
        blocks: int = 23,
        residual_scale: float = OUR_SCALE,
        fold: int = 1,
        doublings: int = 2,
    ) -> None:
        super().__init__()
        self.residual_scale = residual_scale
        self.bands, self.scale, self.size_multiple = bands, 2**doublings // fold, fold
        self.conv_first = conv(bands * fold**2, width)
        self.body = nn.Sequential(
            *(ResidualGroup(width, growth, residual_scale) for _ in range(blocks))
        )
        self.conv_body = conv(width, width)
        self._doublings = [f"conv_up{i + 1}" for i in range(doublings)]
        for name in self._doublings:
            self.add_module(name, conv(width, width))
        self.conv_hr = conv(width, width)
        self.conv_last = conv(width, bands)

    @classmethod
    def shaped_like(cls, state: State, residual_scale: float = PUBLISHED_SCALE) -> "Rrdb":
        width, inputs = state["conv_first.weight"].shape[:2]
        bands, growth = len(state["conv_last.weight"]), len(state["body.0.rdb1.conv1.weight"])
        blocks = count_keys(state, r"body\.\d+\.rdb1\.conv1\.weight")
        fold, doublings = isqrt(inputs // bands), count_keys(state, r"conv_up\d\.weight")
        return cls(bands, width, growth, blocks, residual_scale, fold, doublings)

    def forward(self, image: Tensor) -> Tensor:
        if self.size_multiple > 1:
            image = functional.pixel_unshuffle(image, self.size_multiple)
        # BF16 rounds 255ths all one way, and a network that learnt to undo that would move means.
        with full_precision(image):
            features = self.conv_first(image)
        refined = self.conv_body(self.body(in_autocast_type(features)))
        with full_precision(image):
            features = features + refined
            for layer in map(self.get_submodule, self._doublings):
                features = leaky(layer(enlarged(features, 2)))
            result: Tensor = self.conv_last(leaky(self.conv_hr(features)))
        return result
