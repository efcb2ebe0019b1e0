"""Models whose pixels lie in memory as several planes, as video's do."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

from rs_engine.graph.info import ModelInfo

# A 4:2:0 frame is a picture of half its size in six bands: a 2x2 square of luma, then U and V.
# Its even rows, its odd rows and its chroma are planes of these many bands.
PLANES = {"nv12": (2, 2, 2), "i420": (2, 2, 1, 1)}
BANDS = 6


@dataclass(frozen=True)
class PlanarInfo(ModelInfo):
    """Of a model whose plans keep each tile as one (height, width, bands) plane after another.

    A plan's arrays keep their usual shape, which then gives only their size. Its value
    range is from 0 to EXACT_WHITE.
    """

    planes: tuple[int, ...] = ()


def planes_of(info: ModelInfo) -> list[slice]:
    """The bands of each plane. There are none if the pixels are interleaved."""
    widths = info.planes if isinstance(info, PlanarInfo) else ()
    return [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]
