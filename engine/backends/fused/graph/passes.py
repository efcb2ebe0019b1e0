"""Regroups convolutions into the sizes that run best."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rs_engine.backends.fused.graph.network import PLANE_WIDTHS, Addend, Conv, Network, Plane, Step

# The weights for this many bytes of input a pixel fill most of a multiprocessor's shared memory.
MOST_INPUT_BYTES = 256


def optimise(network: Network) -> Network:
    steps: list[Step] = [_absorb_residuals(s) if isinstance(s, Conv) else s for s in network.steps]
    for i in range(len(steps) - 1):
        first, second = steps[i : i + 2]
        if isinstance(first, Conv) and isinstance(second, Conv) and _can_pair(first, second):
            steps[i : i + 2] = _pair(first, second)
    parts = (
        part for step in steps for part in (_split(step) if isinstance(step, Conv) else [step])
    )
    return replace(network, steps=tuple(parts))


def _absorb_residuals(conv: Conv) -> Conv:
    """A residual that is also an input joins the centre tap, and so is not read twice."""
    weight, before = conv.weight, []
    for addend in conv.before:
        if addend.plane not in conv.sources or addend.repeats or not conv.is_plain or conv.step > 1:
            before.append(addend)
            continue
        first = sum(plane.width for plane in conv.sources[: conv.sources.index(addend.plane)])
        weight, diagonal = weight.copy(), np.arange(addend.plane.channels)
        weight[diagonal, first + diagonal, 1, 1] += addend.gain
    absorbed = tuple(addend.plane for addend in conv.before if addend not in before)
    return replace(conv, weight=weight, before=tuple(before), absorbed=absorbed)


def _can_pair(first: Conv, second: Conv) -> bool:
    """Two narrow layers of a dense block: the second reads the first's inputs and its output."""
    return (
        second.sources == first.sources + first.outputs
        and len(first.bias) == len(second.bias) < PLANE_WIDTHS[-1]
        and len(first.outputs) == 1
        and first.step == second.step == 1
        and first.is_plain
        and second.is_plain
        and not first.addends
    )


def _pair(first: Conv, second: Conv) -> tuple[Conv, Conv]:
    """One wide pass over the common inputs, which tensor cores prefer to two narrow ones."""
    common = first.weight.shape[1]
    partial = replace(second.outputs[0], quantum=None)
    wide = Conv(
        first.sources,
        (*first.outputs, partial),
        np.concatenate([first.weight, second.weight[:, :common]]),
        np.concatenate([first.bias, np.zeros_like(second.bias)]),
        None if first.slope is None else np.concatenate([first.slope, np.ones_like(first.slope)]),
        quanta=None if first.quanta is None else np.ravel([first.quanta, second.quanta]),
        absorbed=first.absorbed + second.absorbed,
    )
    before = (*second.before, Addend(partial, 1.0))
    return wide, replace(
        second, sources=first.outputs, weight=second.weight[:, common:], before=before
    )


def _split(conv: Conv) -> Iterator[Conv]:
    """Sums too many inputs in parts. The last part, which has the most addends, is the larger."""
    ends = np.cumsum([plane.width for plane in conv.sources])
    kept = int(np.searchsorted(ends * conv.sources[0].itemsize, MOST_INPUT_BYTES, side="right"))
    if kept == len(conv.sources):
        yield conv
        return
    head, tail = np.split(conv.weight, [ends[kept - 1]], axis=1)
    partial = Plane(len(conv.bias), conv.outputs[0].scale)
    zeros = np.zeros_like(conv.bias)
    bare = replace(conv, outputs=(partial,), bias=zeros, slope=None, before=(), after=(), draws=0)
    yield from _split(replace(bare, sources=conv.sources[kept:], weight=tail))
    before = (*conv.before, Addend(partial, 1.0))
    yield replace(conv, sources=conv.sources[:kept], weight=head, before=before)
