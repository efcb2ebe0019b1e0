"""A plain stack of convolutions at the input's size: compact, tiny and SRVGGNetCompact."""

from math import isqrt

from torch import Tensor, nn
from torch.nn import functional

from rs_export.generators.base import Generator, State, conv3x3, count_keys


class Compact(Generator):
    """Predicts what to add to the nearest-neighbour enlargement of the input."""

    def __init__(self, bands: int, width: int, depth: int, scale: int, *, prelu: bool) -> None:
        super().__init__()
        self.bands, self.scale = bands, scale
        self.first = conv3x3(bands, width)
        self.body = nn.ModuleList(conv3x3(width, width) for _ in range(depth))
        self.activations = nn.ModuleList(
            nn.PReLU(width) if prelu else nn.LeakyReLU(0.2) for _ in range(depth + 1)
        )
        self.last = conv3x3(width, bands * scale**2)

    @classmethod
    def shaped_like(cls, state: State) -> "Compact":
        width, bands = state["first.weight"].shape[:2]
        depth = count_keys(state, r"body\.\d+\.weight")
        scale = isqrt(len(state["last.weight"]) // bands)
        return cls(bands, width, depth, scale, prelu="activations.0.weight" in state)

    def forward(self, image: Tensor) -> Tensor:
        features = image
        for conv, activation in zip([self.first, *self.body], self.activations, strict=True):
            features = activation(conv(features))
        detail = functional.pixel_shuffle(self.last(features), self.scale)
        return detail + functional.interpolate(image, scale_factor=self.scale)
