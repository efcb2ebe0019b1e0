"""A plain stack of convolutions at the input's size: compact, tiny, nano and SRVGGNetCompact."""

from math import isqrt

from torch import Tensor, nn
from torch.nn import functional

from rs_export.generators.base import LEAK, Generator, State, conv, count_keys, enlarged
from rs_export.generators.centred import first_layer


class Compact(Generator):
    """Predicts what to add to the nearest-neighbour enlargement of the input.

    An `affine` network has no biases and a centred first layer, so f(ax + b) = a f(x) + b for any
    a > 0: flat ground stays flat, and neither brightness nor the value range changes the picture.
    """

    signature = "first.weight"

    def __init__(
        self,
        bands: int = 3,
        width: int = 64,
        depth: int = 16,
        scale: int = 4,
        prelu: bool = False,
        affine: bool = True,
    ) -> None:
        super().__init__()
        self.bands, self.scale = bands, scale
        self.first = first_layer(bands, width, centred=affine)
        self.body = nn.ModuleList(conv(width, width, gain=1, bias=not affine) for _ in range(depth))
        self.activations = nn.ModuleList(
            nn.PReLU(width) if prelu else nn.LeakyReLU(LEAK) for _ in range(depth + 1)
        )
        self.last = conv(width, bands * scale**2, gain=0.01, bias=not affine)

    @classmethod
    def shaped_like(cls, state: State) -> "Compact":
        width, bands = state["first.weight"].shape[:2]
        depth = count_keys(state, r"body\.\d+\.weight")
        scale = isqrt(len(state["last.weight"]) // bands)
        prelu, affine = "activations.0.weight" in state, "first.bias" not in state
        return cls(bands, width, depth, scale, prelu, affine)

    def forward(self, image: Tensor) -> Tensor:
        features = image
        for layer, activation in zip([self.first, *self.body], self.activations, strict=True):
            features = activation(layer(features))
        detail = functional.pixel_shuffle(self.last(features), self.scale)
        return detail + enlarged(image, self.scale)
