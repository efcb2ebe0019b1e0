"""What every generator tells its callers."""

import re
from typing import TypeAlias

import torch
from torch import Tensor, nn

from rs_engine.pixels import Pixels

State: TypeAlias = dict[str, Tensor]


class Generator(nn.Module):
    bands: int
    scale: int
    size_multiple: int = 1

    @torch.inference_mode()
    def upscale(self, picture: Pixels) -> Pixels:
        """For one float32 (H, W, bands) picture."""
        result: Tensor = self(torch.tensor(picture[None]).permute(0, 3, 1, 2))
        return result[0].permute(1, 2, 0).numpy()


def conv3x3(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def count_keys(state: State, pattern: str) -> int:
    return sum(re.fullmatch(pattern, key) is not None for key in state)
