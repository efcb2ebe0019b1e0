"""Restates ONNX's sliding windows as the one form of convolution that the kernels run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from rs_engine.backends.fused.graph.network import Floats
from rs_engine.graph.nodes import constant_of, options_of


class Window(NamedTuple):
    """The same along both axes."""

    size: int
    stride: int
    padding: int  # before the first pixel
    repeats_edges: bool


def of(node: ir.Node, kernel: Sequence[int]) -> Window | None:
    """None unless it is square, and divides (or, transposed, multiplies) sizes by its stride."""
    options = options_of(node)
    pads, same = options.get("pads", [0] * 4), options.get("auto_pad", "").startswith("SAME")
    before_it = node.inputs[0] and node.inputs[0].producer()
    edges = pads_convolutions(before_it) if before_it else None
    pads = edges or pads
    pairs = (
        kernel,
        options.get("strides", [1, 1]),
        pads[:2],
        pads[2:],
        options.get("output_padding", [0, 0]),
    )
    if any(len(pair) != 2 or pair[0] != pair[1] for pair in pairs):
        return None
    size, stride, before, after, extra = (pair[0] for pair in pairs)
    if (
        set(options.get("dilations", [1])) != {1}
        or options.get("ceil_mode")
        or len(node.outputs) > 1
    ):
        return None
    if node.op_type == "ConvTranspose":
        plain = options.get("group", 1) == 1 and "output_shape" not in options and not same
        fits = plain and size - before - after + extra == stride
    elif same:
        fits, before = stride == 1 and size % 2 == 1, size // 2
    else:
        fits = 0 < size - before - after <= stride
    return Window(size, stride, before, bool(edges)) if fits else None


def pads_convolutions(node: ir.Node) -> list[int] | None:
    """For a Pad that repeats edges, and that only unpadded convolutions read: their `pads`."""
    if node.op_type != "Pad" or options_of(node).get("mode") != "edge" or any(node.inputs[3:]):
        return None
    pads, readers = constant_of(node.inputs[1]), node.successors()
    unpadded = all(
        reader.op_type == "Conv"
        and not any(options_of(reader).get("pads", []))
        and not options_of(reader).get("auto_pad", "").startswith("SAME")
        for reader in readers
    )
    if (
        pads is None
        or pads.shape != (8,)
        or pads[[0, 1, 4, 5]].any()
        or not readers
        or not unpadded
    ):
        return None
    return [int(pad) for pad in pads[[2, 3, 6, 7]]]


def centred(weight: Floats, window: Window, groups: int) -> Floats:
    """Padded with zeros to an odd size about its own pixel, and to all inputs for every output."""
    beyond = window.size - 1 - window.padding
    radius = max(1, window.padding, beyond)
    margins = (radius - window.padding, radius - beyond)
    own = (
        np.eye(groups, dtype=np.float32).repeat(len(weight) // groups, 0).repeat(weight.shape[1], 1)
    )
    dense = np.tile(weight, (1, groups, 1, 1)) * own[..., None, None]
    return np.pad(dense, [(0, 0), (0, 0), margins, margins])


def as_phases(weight: Floats, window: Window) -> Floats:
    """A transposed convolution is a plain one for each output phase: by row, column, channel."""
    size, stride, padding, _ = window
    radius = max(1, (stride - 1 + padding) // stride, (size - 1 - padding) // stride)
    taps = np.arange(stride)[:, None] + padding - stride * np.arange(-radius, radius + 1)
    taps = np.where((taps >= 0) & (taps < size), taps, size)
    padded = np.pad(weight, [(0, 0), (0, 0), (0, 1), (0, 1)])
    gathered = padded[:, :, taps[:, None, :, None], taps[None, :, None, :]]
    return gathered.transpose(2, 3, 1, 0, 4, 5).reshape(-1, len(weight), *gathered.shape[4:])
