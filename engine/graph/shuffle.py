"""Takes a final pixel shuffle out of a graph, so that it can be done last, on 8-bit pixels."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from rs_engine.graph.nodes import add_constant, block_order, constant_of, options_of, repeat_factor
from rs_engine.pixels import Pixels


@dataclass(frozen=True)
class FinalShuffle:
    """A graph's ending of Conv and DepthToSpace, perhaps plus the input, enlarged."""

    conv: ir.Node
    constants: list[Pixels]
    shuffle: ir.Node
    skip: ir.Node | None

    @property
    def factor(self) -> int:
        return int(options_of(self.shuffle)["blocksize"])

    @property
    def is_its_own(self) -> bool:
        """Whether nothing else reads its nodes."""
        return all(len(n.outputs[0].uses()) <= 1 for n in (self.conv, self.shuffle, self.skip) if n)

    def sorted_constants(self) -> list[Pixels]:
        """The weight and any bias, by the block's row, then its column, then the band."""
        mode = options_of(self.shuffle).get("mode", "DCR")
        return [array[block_order(len(array), self.factor, mode)] for array in self.constants]


def final_shuffle(graph: ir.Graph) -> FinalShuffle | None:
    last = graph.outputs[0].producer()
    if last is None:
        return None
    terms: list[ir.Node | None] = [last]
    if last.op_type == "Add":
        terms = [value.producer() if value else None for value in last.inputs]
    shuffle = next((node for node in terms if node and node.op_type == "DepthToSpace"), None)
    conv = shuffle and shuffle.inputs[0] and shuffle.inputs[0].producer()
    if not shuffle or not conv or conv.op_type != "Conv" or options_of(conv).get("group", 1) != 1:
        return None
    arrays = [array for value in conv.inputs[1:] if (array := constant_of(value)) is not None]
    skips, factor = [n for n in terms if n is not shuffle], options_of(shuffle)["blocksize"]
    if len(arrays) != len(conv.inputs) - 1 or not all(
        node and repeat_factor(node) == factor and node.inputs[0] is graph.inputs[0]
        for node in skips
    ):
        return None
    return FinalShuffle(conv, arrays, shuffle, skips[0] if skips else None)


def remove_final_shuffle(graph: ir.Graph) -> int:
    """Returns the shuffle's factor, or 1 if nothing changed.

    Each output pixel then holds its block, row by row. The nodes that were replaced stay in the
    graph, unused.
    """
    ending = final_shuffle(graph)
    if ending is None:
        return 1
    tape, arrays, factor = ir.tape.Tape(), ending.sorted_constants(), ending.factor
    dtype, channels = arrays[0].dtype, len(arrays[0])
    constants = [add_constant(graph, array, dtype) for array in arrays]
    blocks = tape.op("Conv", [ending.conv.inputs[0], *constants], ending.conv.attributes)
    if ending.skip:
        copy = np.tile(np.eye(channels // factor**2), (factor**2, 1))[..., None, None]
        copied = tape.op("Conv", [graph.inputs[0], add_constant(graph, copy, dtype)])
        blocks = tape.op("Add", [blocks, copied])
    graph.extend(tape.nodes)
    graph.outputs[0] = blocks
    return factor
