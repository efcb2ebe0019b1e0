"""The terms that a generator's loss is made of. `output` is a picture or, for clouds, logits."""

from collections.abc import Callable
from typing import TypeAlias

from torch import Tensor
from torch.nn import functional

from rs_export.generators.wavelet import haar_split

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]

_SUB_BAND_WEIGHTS = (0.1, 0.3, 0.3, 0.3)  # with 0.25 each, this would be the plain MSE


def sub_band_error(output: Tensor, truth: Tensor) -> Tensor:
    bands = zip(_SUB_BAND_WEIGHTS, haar_split(output - truth), strict=True)
    return sum((weight * band.square().mean() for weight, band in bands), output.new_zeros(()))


def total_variation(output: Tensor, _: Tensor) -> Tensor:
    """Summed over each picture, as its very small weight expects."""
    return (output.diff(dim=2).square().sum() + output.diff(dim=3).square().sum()) / len(output)


def missed_overlap(logits: Tensor, truth: Tensor) -> Tensor:
    """One less a soft IoU, over the batch."""
    cloud = logits.sigmoid()
    both = (cloud * truth).sum()
    return 1 - (both + 1) / (cloud.sum() + truth.sum() - both + 1)


LOSSES: dict[str, Loss] = {
    "l1": functional.l1_loss,
    "mse": functional.mse_loss,
    "sub_bands": sub_band_error,
    "variation": total_variation,
    "cross_entropy": functional.binary_cross_entropy_with_logits,
    "overlap": missed_overlap,
}
