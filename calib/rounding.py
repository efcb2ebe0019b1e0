"""Rounds a layer's weights to INT8."""

from typing import NamedTuple

import numpy as np

from rs_engine.pixels import Pixels

LEVELS = 127
_SMALLEST_NORMAL_HALF = 2.0**-14
_BLOCK = 64


class Rounded(NamedTuple):
    weight: Pixels  # multiples of the scales
    bias: Pixels
    scales: Pixels  # one for each output channel


def scale_for(reach: Pixels | float) -> Pixels:
    """The INT8 scale for a range: exact in FP16, and too large for a GPU to flush to zero."""
    floored = np.maximum(np.divide(reach, LEVELS), _SMALLEST_NORMAL_HALF)
    return np.asarray(floored, np.float16).astype(np.float32)


def round_weights(
    weight: Pixels,
    bias: Pixels,
    moments: Pixels | None,
    input_scale: float,
    *,
    free_bias: bool = True,
) -> Rounded:
    """Rounds to INT8. Given the inputs' moments, weights not yet rounded make up each error.

    That is the method of GPTQ (Frantar et al., 2022). The bias comes last and is never rounded,
    so it absorbs the mean of what is left. Without `free_bias` it stays as it is.
    """
    scales = scale_for(np.abs(weight).max(axis=(1, 2, 3)))

    def nearest(values: Pixels) -> Pixels:
        return np.asarray(np.rint(values / scales).clip(-LEVELS, LEVELS) * scales)

    columns = weight.reshape(len(weight), -1).T
    if moments is None:
        return Rounded(nearest(columns).T.reshape(weight.shape), bias, scales)

    count = len(columns)
    order = np.append(np.argsort(-moments.diagonal()[:count], kind="stable"), count)
    # The inputs' own rounding noise, which also keeps the matrix invertible.
    noise = np.append(np.full(count, input_scale**2 / 12), 1e-6)
    hessian = moments[np.ix_(order, order)].astype(float) + np.diag(noise)
    if not free_bias:
        hessian[-1, :-1] = hessian[:-1, -1] = 0
    spread = np.linalg.cholesky(np.linalg.inv(hessian)).T
    values = np.vstack([columns, bias])[order].astype(float)
    for start in range(0, count, _BLOCK):
        stop = min(start + _BLOCK, count)
        errors = np.empty((stop - start, len(weight)))
        for i in range(start, stop):
            errors[i - start] = (values[i] - nearest(values[i])) / spread[i, i]
            values[i:stop] -= np.outer(spread[i, i:stop], errors[i - start])
        values[stop:] -= spread[start:stop, stop:].T @ errors
    values = values[np.argsort(order)].astype(np.float32)
    return Rounded(nearest(values[:count]).T.reshape(weight.shape), values[count], scales)
