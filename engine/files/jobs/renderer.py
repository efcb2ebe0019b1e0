"""Reads a scene's blocks, and hands each to the upscaler or the masker."""

from dataclasses import dataclass, replace

from rasterio.windows import Window

from rs_engine.files.jobs.blocks import Block
from rs_engine.files.jobs.masker import Masker
from rs_engine.files.jobs.patch import Patch
from rs_engine.files.jobs.upscaler import Upscaler
from rs_engine.files.metadata.georeference import Grid
from rs_engine.files.read.area import Area
from rs_engine.files.read.polygons import Polygons
from rs_engine.files.read.scene import Scene
from rs_engine.pictures.collar import collar_in
from rs_engine.pipeline.tiling import around


@dataclass(frozen=True)
class Renderer:
    """Only `read` touches the scene, so the maker's work can run in any thread."""

    scene: Scene
    grid: Grid
    clip: Polygons | None
    maker: Upscaler | Masker

    def read(self, block: Block) -> Patch:
        scene, maker = self.scene, self.maker
        keep, placement = self.grid.source_of(*block, scene.height, scene.width)
        inside = self.clip.cover(placement, keep[1].start, keep[0].start) if self.clip else None
        rows, columns = (
            around(part, _margin(part, maker.margin, length), maker.multiple, length)
            for part, length in zip(keep, (scene.height, scene.width), strict=True)
        )
        window = Window.from_slices(rows.read, columns.read)
        is_clipped_away = inside is not None and not inside.any()
        area = scene.blank(window) if is_clipped_away else scene.read(window)
        inside = None if inside is None or inside.all() else inside
        patch = Patch(area, rows.from_origin(), columns.from_origin(), placement, inside=inside)
        if is_clipped_away or isinstance(maker, Masker) or not (scene.location and maker.bands):
            return patch
        at_edge = [
            is_end
            for span, length in ((rows, scene.height), (columns, scene.width))
            for is_end in (span.read.start == 0, span.read.stop == length)
        ]
        measured = Area(area.pixels, None, None).bands(scene.roles.measured).pixels
        found = collar_in(measured, area.footprint, at_edge, lambda: scene.collar_values)
        return replace(patch, collar=found)


def _margin(part: slice, least: int, length: int) -> int:
    """What the scene's edge cuts off is read on the other side, so that blocks share one shape."""
    return least + int(max(0, least - part.start, part.stop + least - length))
