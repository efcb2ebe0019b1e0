"""The terms that a generator's loss is made of. `output` is a picture or, for clouds, logits."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from rs_export.generators.wavelet import haar_split

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]

_SUB_BAND_WEIGHTS = (0.1, 0.3, 0.3, 0.3)  # with 0.25 each, this would be the plain MSE
_LEAST_ERROR = 2e-5  # 47 dB: patches better than this have little left to teach
_SHIFT_BLOCK = 8


def log_mse(output: Tensor, truth: Tensor) -> Tensor:
    """The mean logarithm of each patch's MSE, which is the mean PSNR turned over.

    Plain ground then counts as much as a busy street, where a plain MSE all but ignores it.
    """
    return _mean_logarithm((output - truth).square().mean((1, 2, 3)))


def sub_band_error(output: Tensor, truth: Tensor) -> Tensor:
    return _sub_band_errors(output, truth).mean()


def log_sub_band_error(output: Tensor, truth: Tensor) -> Tensor:
    return _mean_logarithm(_sub_band_errors(output, truth))


def _sub_band_errors(output: Tensor, truth: Tensor) -> Tensor:
    bands = zip(_SUB_BAND_WEIGHTS, haar_split(output - truth), strict=True)
    return torch.stack([weight * band.square().mean((1, 2, 3)) for weight, band in bands]).sum(0)


def _mean_logarithm(errors: Tensor) -> Tensor:
    return (errors / _LEAST_ERROR).log1p().mean()


def shift(output: Tensor, inputs: Tensor) -> Tensor:
    """How far the means of blocks of input pixels have moved, in 8-bit levels."""
    side = min(_SHIFT_BLOCK, inputs.shape[2])
    before = functional.avg_pool2d(inputs, side)
    after = functional.avg_pool2d(output, side * output.shape[2] // inputs.shape[2])
    return 255 * functional.l1_loss(after, before)


def total_variation(output: Tensor, _: Tensor) -> Tensor:
    """The squared differences of neighbours, summed over each picture as its weight expects."""
    return (output.diff(dim=2).square().sum() + output.diff(dim=3).square().sum()) / len(output)


def missed_overlap(logits: Tensor, truth: Tensor) -> Tensor:
    """One less a soft IoU, over the batch, for each class."""
    found, pooled = logits.sigmoid(), (0, 2, 3)
    both = (found * truth).sum(pooled)
    return (1 - (both + 1) / (found.sum(pooled) + truth.sum(pooled) - both + 1)).mean()


LOSSES: dict[str, Loss] = {
    "log_mse": log_mse,
    "mse": functional.mse_loss,
    "sub_bands": sub_band_error,
    "log_sub_bands": log_sub_band_error,
    "variation": total_variation,
    "cross_entropy": functional.binary_cross_entropy_with_logits,
    "overlap": missed_overlap,
}
