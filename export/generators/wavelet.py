"""wavelet_gan: four subnets, each predicting one Haar sub-band of the large image."""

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
    leaky,
)
from rs_export.generators.centred import first_layer

# The average, then the horizontal, vertical and diagonal differences. They are orthonormal.
HAAR = (
    torch.tensor([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]]).view(4, 2, 2) / 2
)


def haar_split(image: Tensor) -> list[Tensor]:
    """Four sub-bands, each with the image's channels at half its size."""
    channels = image.shape[1]
    kernels = HAAR.to(image.device, image.dtype)[:, None, None].repeat(1, channels, 1, 1, 1)
    return [functional.conv2d(image, kernel, stride=2, groups=channels) for kernel in kernels]


def haar_merge(sub_bands: list[Tensor]) -> Tensor:
    """Undoes `haar_split`."""
    joined, channels = torch.cat(sub_bands, 1), sub_bands[0].shape[1]
    kernels = (HAAR[:, None, None] * torch.eye(channels)[..., None, None]).flatten(0, 1)
    return functional.conv_transpose2d(joined, kernels.to(joined.device, joined.dtype), stride=2)


class ResidualBlock(nn.Module):
    """EDSR's, with PReLU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.activation = conv(width, width), nn.PReLU(width)
        self.second = conv(width, width, gain=0.1)

    def forward(self, features: Tensor) -> Tensor:
        refined: Tensor = self.second(self.activation(self.first(features)))
        return features + refined


class Subnet(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(ResidualBlock(width) for _ in range(blocks)))
        self.last = conv(width, 3 * 2**2, gain=0.01)

    def forward(self, features: Tensor) -> Tensor:
        return functional.pixel_shuffle(self.last(self.blocks(features)), 2)


class WaveletNet(Generator):
    signature = "expand.weight"

    def __init__(
        self,
        width: int = 64,
        depth: int = 17,
        subnet_width: int = 32,
        blocks: int = 3,
        centred: bool = True,
    ) -> None:
        super().__init__()
        self.features = nn.ModuleList([first_layer(3, width, centred=centred)])
        self.features.extend(conv(width, width, gain=1) for _ in range(depth - 1))
        self.expand = conv(width, subnet_width * 2**2)
        self.subnets = nn.ModuleList(Subnet(subnet_width, blocks) for _ in HAAR)

    @classmethod
    def shaped_like(cls, state: State) -> "WaveletNet":
        expanded, width = state["expand.weight"].shape[:2]
        depth = count_keys(state, r"features\.\d+\.weight")
        blocks = count_keys(state, r"subnets\.0\.blocks\.\d+\.first\.weight")
        return cls(width, depth, expanded // 2**2, blocks, "features.0.bias" not in state)

    def forward(self, image: Tensor) -> Tensor:
        features = image
        for layer in self.features:
            features = leaky(layer(features))
        # Twice the size, so that the split, which halves it, takes any size and loses nothing.
        split = haar_split(functional.pixel_shuffle(self.expand(features), 2))
        average, *details = (net(band) for net, band in zip(self.subnets, split, strict=True))
        with full_precision(image):
            return haar_merge([average + 2 * enlarged(image, 2), *details])
