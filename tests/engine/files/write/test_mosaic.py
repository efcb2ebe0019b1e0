import numpy as np
import pytest
import rasterio
from rasterio.control import GroundControlPoint

from rs_engine import OutputError
from support.graphs import picture
from support.rasters import files_in, upscaled, write

pytestmark = pytest.mark.usefixtures("small_blocks")
FRAME = picture(150, 200) * np.tri(150, 200, 100, dtype=np.uint8)[..., None]
POINTS = [GroundControlPoint(y, x, 10 + x, 50 - y) for y, x in ((0, 0), (0, 9), (9, 0))]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [{"nodata": 0}, {"crs": "EPSG:4326", "gcps": POINTS}, {}])
def test_a_vrt_holds_what_a_geotiff_does(engine, source, kind):
    write(source, FRAME, **kind)
    with rasterio.open(source, "r+") as file:
        file.scales, file.descriptions = (2, 3, 4), ("a", "<b>&", "c")
        if not kind:
            file.write_mask(FRAME[..., 0] > 0)
    with upscaled(engine, source, "a & b.vrt") as mosaic, upscaled(engine, source) as merged:
        for name in ("crs", "transform", "nodata", "scales", "descriptions", "colorinterp"):
            assert getattr(mosaic, name) == getattr(merged, name)
        assert [(p.row, p.x) for p in mosaic.gcps[0]] == [(p.row, p.x) for p in merged.gcps[0]]
        assert np.array_equal(mosaic.read(), merged.read())
        assert np.array_equal(mosaic.read_masks(), merged.read_masks())


def test_each_block_knows_its_own_place(engine, source):
    with (
        upscaled(engine, write(source, FRAME), "out.vrt", window=(10, 5, 190, 140)) as mosaic,
        rasterio.open(source.with_name("out.vrt.blocks") / "1_1.tif") as block,
    ):
        assert np.array_equal(block.read(), mosaic.read(window=mosaic.window(*block.bounds)))
        assert block.bounds[1:3] == mosaic.bounds[1:3]


def test_overwriting_leaves_no_old_block_and_spares_other_files(engine, source):
    upscaled(engine, write(source, FRAME), "out.vrt").close()
    blocks = source.with_name("out.vrt.blocks")
    (blocks / "notes.txt").touch()
    with pytest.raises(OutputError, match="part of the input"):
        engine.process(blocks / "0_0.tif", source.with_name("out.vrt"), overwrite=True)
    upscaled(engine, source, "out.vrt", window=(0, 0, 9, 9)).close()
    assert files_in(blocks) == ["0_0.tif", "notes.txt"]
