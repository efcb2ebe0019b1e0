"""edge_gan: residual dense blocks on the image, helped by a narrower chain on its edges."""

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

FUSION_WEIGHT = 0.01

_LUMINANCE = (0.2126, 0.7152, 0.0722)
_DARKEST = 0.0722 / 255  # the dimmest 8-bit colour, so that only black itself is affected
_GROWTH, _MAIN_LAYERS, _SIDE_LAYERS = 32, 4, 2


def edge_image(image: Tensor) -> Tensor:
    """The image, brightened in its own colours wherever Prewitt's operator finds an edge."""
    across, per_band = torch.tensor([[-1.0, 0, 1]] * 3), torch.eye(3)[..., None, None]
    prewitt = torch.cat([per_band * across, per_band * across.T]).to(image.device)
    luminance = torch.tensor(_LUMINANCE).view(1, 3, 1, 1).to(image.device)
    with full_precision(image):
        gradients = functional.conv2d(image, prewitt, padding=1).abs().clamp(max=1)
        strength = functional.conv2d(gradients, luminance.repeat(1, 2, 1, 1) / 2)
        # The ratio comes first: it is at most 14, so FP16 holds it.
        ratios = image / functional.conv2d(image, luminance).clamp(min=_DARKEST)
        return image + ratios * strength


class ResidualDenseBlock(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.dense = nn.ModuleList(conv(width + i * _GROWTH, _GROWTH) for i in range(depth))
        self.fuse = conv(width + depth * _GROWTH, width, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The block's output, and its dense layers."""
        seen = [features]
        for layer in self.dense:
            seen.append(leaky(layer(torch.cat(seen, 1))))
        return features + self.fuse(torch.cat(seen, 1)), torch.cat(seen[1:], 1)


class EdgeNet(Generator):
    signature = "fusion_weight"
    fusion_weight: Tensor

    def __init__(
        self,
        width: int = 64,
        side_width: int = 32,
        blocks: int = 8,
        fusion_weight: float = FUSION_WEIGHT,
        centred: bool = True,
    ) -> None:
        super().__init__()
        self.register_buffer("fusion_weight", torch.tensor(fusion_weight))
        self.main_first = first_layer(3, width, centred=centred)
        self.side_first = conv(3, side_width)
        self.main = nn.ModuleList(ResidualDenseBlock(width, _MAIN_LAYERS) for _ in range(blocks))
        self.side = nn.ModuleList(
            ResidualDenseBlock(side_width, _SIDE_LAYERS) for _ in range(blocks)
        )
        self.borrow = nn.ModuleList(conv(_SIDE_LAYERS * _GROWTH, width, 1) for _ in range(blocks))
        self.widen = conv(side_width, width, 1)
        self.last = conv(width, 3 * self.scale**2, gain=0.01)

    @classmethod
    def shaped_like(cls, state: State) -> "EdgeNet":
        widths = len(state["main_first.weight"]), len(state["side_first.weight"])
        blocks = count_keys(state, r"borrow\.\d+\.weight")
        return cls(*widths, blocks, centred="main_first.bias" not in state)

    def forward(self, image: Tensor) -> Tensor:
        main, side = leaky(self.main_first(image)), leaky(self.side_first(edge_image(image)))
        for main_block, side_block, borrow in zip(self.main, self.side, self.borrow, strict=True):
            side, side_layers = side_block(side)
            main = main_block(main)[0] + self.fusion_weight * borrow(side_layers)
        detail = functional.pixel_shuffle(self.last(main + self.widen(side)), self.scale)
        return detail + enlarged(image, self.scale)
