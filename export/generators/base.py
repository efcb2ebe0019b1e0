"""What every generator tells its callers, and the layers that several of them share."""

import re
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from rs_engine.graph.info import Task
from rs_engine.pixels import Pixels

State: TypeAlias = dict[str, Tensor]

LEAK = 0.2


class Generator(nn.Module):
    signature: ClassVar[str]  # a tensor that no other architecture has
    task: ClassVar[Task] = "upscale"
    bands: int = 3
    scale: int = 4
    size_multiple: int = 1

    @classmethod
    def shaped_like(cls, state: State) -> "Generator":
        """An untrained network that `state` fits."""
        return cls()

    @torch.inference_mode()
    def run(self, picture: Pixels) -> Pixels:
        """The network's result for one float32 (H, W, bands) picture."""
        result: Tensor = self(torch.tensor(picture[None]).permute(0, 3, 1, 2))
        return result[0].permute(1, 2, 0).numpy()


class CloudMasker(Generator):
    """Gives each pixel's probability of cloud and, with two `classes`, of cloud shadow."""

    task = "clouds"
    scale = 1
    size_multiple = 32
    # From the layers' geometry: a measured halo would be 0 on any picture with no cloud in it.
    halo: int
    classes: int = 1

    def logits(self, image: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, image: Tensor) -> Tensor:
        return self.logits(image).sigmoid()


def leaky(features: Tensor) -> Tensor:
    return functional.leaky_relu(features, LEAK)


def conv(
    inputs: int, outputs: int, size: int = 3, gain: float | None = None, *, bias: bool = True
) -> nn.Conv2d:
    """Keeps the size. A `gain` of 1 starts it keeping the signal's strength through a ReLU."""
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=bias)
    if gain is not None:
        nn.init.normal_(layer.weight, std=gain * (2 / (inputs * size**2)) ** 0.5)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    return layer


def normalised(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    """Export folds the batch norm into the layer."""
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels))


def enlarged(image: Tensor, scale: int) -> Tensor:
    result: Tensor = functional.interpolate(image, scale_factor=scale)
    return result


def full_precision(like: Tensor) -> AbstractContextManager[object]:
    """Turns autocast off, for layers that carry the picture itself, which BF16 would band."""
    device = like.device.type
    return (
        torch.autocast(device, enabled=False)
        if torch.is_autocast_enabled(device)
        else nullcontext()
    )


def in_autocast_type(features: Tensor) -> Tensor:
    """So that the sums and concatenations which follow do not stay in FP32."""
    device = features.device.type
    is_on = torch.is_autocast_enabled(device)
    return features.to(torch.get_autocast_dtype(device)) if is_on else features


def count_keys(state: State, pattern: str) -> int:
    return sum(re.fullmatch(pattern, key) is not None for key in state)
