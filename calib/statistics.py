"""What the layers' inputs look like on the calibration tiles, gathered one tile at a time."""

from collections.abc import Iterable
from math import ceil

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view

from rs_calib.layers import Layer
from rs_engine.backends.cpu import cpu_library
from rs_engine.errors import NumericError
from rs_engine.graph.info import ModelInfo
from rs_engine.graph.nodes import options_of
from rs_engine.pipeline.pipeline import Progress
from rs_engine.pixels import Pixels

# A channel's range is the mean of its peaks on the harshest tiles. The very highest peak would
# waste levels on one outlier, and clipping further makes the worst picture worse.
_HARSHEST_SHARE, _MOST_PEAKS = 1 / 16, 32
_MOMENTS_BUDGET = 512 << 20
_PATCHES_A_SIDE = 21


class Statistics:
    def __init__(self, layers: list[Layer], tile_count: int) -> None:
        self._peaks_kept = min(_MOST_PEAKS, ceil(_HARSHEST_SHARE * tile_count))
        self._peaks: dict[ir.Value, Pixels] = {}
        self.areas: dict[ir.Value, int] = {}
        # Deep residual networks, whose moments would not fit, are accurate enough without them.
        fits = sum(4 * layer.weight[0].size ** 2 for layer in layers) <= _MOMENTS_BUDGET
        self._moments = {
            layer: np.zeros((layer.weight[0].size + 1,) * 2, np.float32)
            for layer in layers
            if fits and set(options_of(layer.node).get("dilations", [1])) == {1}
        }

    def ranges(self, piece: ir.Value) -> Pixels:
        """For each channel, the magnitude that the INT8 levels should reach."""
        return np.asarray(self._peaks[piece].mean(axis=0))

    def moments(self, layer: Layer) -> Pixels | None:
        """The mean of p times p transposed, over the input patches p, each with a 1 appended."""
        sums = self._moments.get(layer)
        return None if sums is None or not sums[-1, -1] else sums / sums[-1, -1]

    def add(self, activations: dict[ir.Value, Pixels]) -> None:
        for piece, values in activations.items():
            peaks = np.maximum(values.max(axis=(1, 2)), -values.min(axis=(1, 2)))
            if not np.isfinite(peaks).all():
                raise NumericError(
                    "the model produces infinity or NaN in FP32: its weights are unsound"
                )
            seen = np.vstack([peaks, *self._peaks.get(piece, [])])
            self._peaks[piece] = np.sort(seen, axis=0)[-self._peaks_kept :]
            self.areas[piece] = values[0].size
        for layer, sums in self._moments.items():
            values = np.concatenate([activations[piece] for piece in layer.pieces])
            if min(np.subtract(values.shape[1:], layer.weight.shape[2:])) < 0:
                continue
            stride = max(1, min(values.shape[1:]) // _PATCHES_A_SIDE)
            windows = sliding_window_view(values, layer.weight.shape[1:])[0, ::stride, ::stride]
            patches = np.ones((windows.shape[0] * windows.shape[1], len(sums)), np.float32)
            patches[:, :-1] = windows.reshape(len(patches), -1)
            sums += patches.T @ patches


def gather(
    model: ir.Model, info: ModelInfo, layers: list[Layer], tiles: list[Pixels], progress: Progress
) -> Statistics:
    pieces = list(dict.fromkeys(piece for layer in layers for piece in layer.pieces))
    run = cpu_library()(_showing(model, pieces)).run
    statistics, (black, white) = Statistics(layers, len(tiles)), info.value_range
    for done, tile in enumerate(tiles):
        image = (tile[None] * ((white - black) / 255) + black).astype(np.float32)
        outputs = run(
            image if info.channels_last else np.ascontiguousarray(image.transpose(0, 3, 1, 2))
        )
        statistics.add({piece: outputs[str(piece.name)][0] for piece in pieces})
        progress((done + 1) / len(tiles))
    return statistics


def _showing(model: ir.Model, values: Iterable[ir.Value]) -> bytes:
    """The graph with these values as its outputs."""
    outputs = model.graph.outputs
    usual = list(outputs)
    outputs.clear()
    outputs.extend(values)
    graph = ir.to_proto(model).SerializeToString()
    outputs.clear()
    outputs.extend(usual)
    return graph
