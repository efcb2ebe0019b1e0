"""FP16 overflow on imagery that the first-load check did not foresee."""

import numpy as np
import pytest
import rasterio

from rs_engine import Engine, InputError, NumericError
from support import graphs
from support.graphs import largest_difference, picture, reference
from support.rasters import files_in, pixels, write

DIM = picture(6, 40) // 2
GLINT = DIM.copy()
GLINT[:, 34:38] = 255  # at a corner, it would be a collar


@pytest.fixture
def model(tmp_path):
    def loud_on_white(g):
        mean = np.full((3, 3, 1, 1), 1 / 3)
        glare = g.op("Relu", g.op("Conv", "x", g.constant(3e3 * mean), g.constant([-2700] * 3)))
        loud = g.op("Conv", glare, g.constant(1e3 * mean))
        quiet = g.op("Conv", loud, g.constant(np.full((12, 3, 1, 1), -(2.0**-22))))
        return g.op("Add", g.shuffle(quiet, 2), g.nearest("x", 2))

    return graphs.write(tmp_path, loud_on_white)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1, 255], ids=["floats", "bytes"])
def test_under_auto_the_tile_is_run_again_in_fp32(fake_gpu, model, caplog, scale):
    frames = [f if scale == 255 else f / 255 for f in (GLINT, DIM, GLINT[::-1, ::-1], DIM)]
    buffer = np.empty_like(frames[0])
    with Engine(model, tile=16, batch=1) as engine:
        assert (engine.backend, engine.precision) == ("fused", "fp16")
        results = list(engine.map(np.copyto(buffer, frame) or buffer for frame in frames))
    for result, frame in zip(results, (GLINT, DIM, GLINT[::-1, ::-1], DIM), strict=True):
        assert largest_difference(255 / scale * result, reference(model, frame)) < 0.9
    assert caplog.text.count("run again in fp32") == 1


def test_the_output_says_so_and_a_named_precision_fails_that_file_alone(fake_gpu, model, tmp_path):
    (tmp_path / "in").mkdir()
    write(tmp_path / "in/a.tif", GLINT)
    write(tmp_path / "in/b.tif", DIM)
    with Engine(model) as engine:
        engine.process(tmp_path / "in", tmp_path / "auto")
    for name, frame in (("a.tif", GLINT), ("b.tif", DIM)):
        with rasterio.open(tmp_path / "auto" / name) as raster:
            assert largest_difference(pixels(raster), reference(model, frame)) < 0.9
            assert ("overflowed were run in fp32" in raster.tags()["RS_ENGINE"]) == (frame is GLINT)
    with Engine(model, precision="fp16") as engine:
        with pytest.raises(InputError, match=r"1 of 2 files failed \(a.tif\)"):
            engine.process(tmp_path / "in", tmp_path / "named")
        with pytest.raises(NumericError, match="FP16 overflow"):
            engine(GLINT)
    assert files_in(tmp_path / "named") == ["b.tif"]
