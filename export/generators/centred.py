"""A first layer that sees only differences between pixels, and so gives zero on flat ground."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rs_export.generators.base import conv, full_precision

_BF16_STEPS = 256  # every whole number up to this is exact in BF16, and so in FP16
_FINEST_STEP = 2.0**-14  # the smallest normal FP16 number


class CentredConv(nn.Conv2d):
    """A 3x3 convolution with no bias, on repeated edges, whose filters each sum to zero.

    They sum to exactly zero in FP32, FP16 and BF16 alike.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, padding_mode="replicate", bias=False)
        nn.init.kaiming_normal_(self.weight)

    def filters(self) -> Tensor:
        centred = self.weight - self.weight.mean((2, 3), keepdim=True)
        # The gradient passes straight through the rounding.
        return _rounded(centred.detach()) + (centred - centred.detach())

    def forward(self, image: Tensor) -> Tensor:
        with full_precision(image):
            return functional.conv2d(functional.pad(image, [1] * 4, "replicate"), self.filters())

    @torch.no_grad()
    def folded(self) -> nn.Conv2d:
        """The same function as a plain convolution, for export."""
        plain = nn.Conv2d(
            self.in_channels, self.out_channels, 3, padding=1, padding_mode="replicate", bias=False
        )
        plain.weight.copy_(self.filters())
        return plain.eval()


def first_layer(inputs: int, outputs: int, *, centred: bool) -> nn.Conv2d:
    return CentredConv(inputs, outputs) if centred else conv(inputs, outputs, gain=1)


def _rounded(filters: Tensor) -> Tensor:
    """Whole multiples of one power of two. Rounding the running sum keeps the total at zero."""
    largest = filters.abs().amax((2, 3)).unsqueeze(2)
    step = (largest / (_BF16_STEPS - 1)).clamp(min=_FINEST_STEP).log2().ceil().exp2()
    sums = (filters.flatten(2) / step).cumsum(2).round()
    sums[..., -1] = 0
    return (sums.diff(prepend=torch.zeros_like(step)) * step).view(filters.shape)
