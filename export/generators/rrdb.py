"""Residual-in-residual dense blocks: rrdb_wgan, ESRGAN and Real-ESRGAN."""

from math import isqrt

import torch
from torch import Tensor, nn
from torch.nn import functional

from rs_export.generators.base import Generator, State, conv3x3, count_keys


def _leaky(features: Tensor) -> Tensor:
    return functional.leaky_relu(features, 0.2)


class DenseBlock(nn.Module):
    def __init__(self, width: int, growth: int, residual_scale: float) -> None:
        super().__init__()
        self.residual_scale = residual_scale
        for i in range(5):
            self.add_module(f"conv{i + 1}", conv3x3(width + i * growth, growth if i < 4 else width))

    def forward(self, features: Tensor) -> Tensor:
        *growing, fusing = self.children()
        seen = [features]
        for conv in growing:
            seen.append(_leaky(conv(torch.cat(seen, 1))))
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
    """x4, or x2 and x1 when the input is first folded into `fold` x `fold` times the bands."""

    def __init__(
        self, bands: int, width: int, growth: int, blocks: int, residual_scale: float, fold: int = 1
    ) -> None:
        super().__init__()
        self.bands, self.scale, self.size_multiple = bands, 4 // fold, fold
        self.conv_first = conv3x3(bands * fold**2, width)
        self.body = nn.Sequential(
            *(ResidualGroup(width, growth, residual_scale) for _ in range(blocks))
        )
        self.conv_body = conv3x3(width, width)
        self.conv_up1 = conv3x3(width, width)
        self.conv_up2 = conv3x3(width, width)
        self.conv_hr = conv3x3(width, width)
        self.conv_last = conv3x3(width, bands)

    @classmethod
    def shaped_like(cls, state: State, residual_scale: float) -> "Rrdb":
        width, inputs = state["conv_first.weight"].shape[:2]
        bands, growth = len(state["conv_last.weight"]), len(state["body.0.rdb1.conv1.weight"])
        blocks = count_keys(state, r"body\.\d+\.rdb1\.conv1\.weight")
        return cls(bands, width, growth, blocks, residual_scale, fold=isqrt(inputs // bands))

    def forward(self, image: Tensor) -> Tensor:
        if self.size_multiple > 1:
            image = functional.pixel_unshuffle(image, self.size_multiple)
        features = self.conv_first(image)
        features = features + self.conv_body(self.body(features))
        for conv in (self.conv_up1, self.conv_up2):
            features = _leaky(conv(functional.interpolate(features, scale_factor=2)))
        result: Tensor = self.conv_last(_leaky(self.conv_hr(features)))
        return result
