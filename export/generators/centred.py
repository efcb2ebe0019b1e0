"""A first layer that sees only differences between pixels, and so gives zero on flat ground."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rs_engine.pictures.filters import summing_to_zero
from rs_export.generators.base import conv, full_precision


class CentredConv(nn.Conv2d):
    """A 3x3 convolution with no bias, on repeated edges, whose filters each sum to zero.

    They sum to exactly zero in FP32, FP16 and BF16 alike.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, padding_mode="replicate", bias=False)
        nn.init.kaiming_normal_(self.weight)

    def filters(self) -> Tensor:
        centred = self._centred()
        rounded = centred.new_tensor(summing_to_zero(centred.detach().float().cpu().numpy()))
        return rounded + (centred - centred.detach())  # the gradient passes straight through

    def forward(self, image: Tensor) -> Tensor:
        # Rounding passes through the host, which would stall a GPU at every step.
        filters = self._centred() if self.training else self.filters()
        with full_precision(image):
            return functional.conv2d(functional.pad(image, [1] * 4, "replicate"), filters)

    def _centred(self) -> Tensor:
        return self.weight - self.weight.mean((2, 3), keepdim=True)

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
