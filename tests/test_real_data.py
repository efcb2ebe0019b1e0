"""Real imagery. RS_TEST_DATA names a folder that holds aerial and formats."""

import numpy as np
import pytest
import rasterio
from PIL import Image

from rs_bench.drift import measure
from rs_bench.subject import prepared
from rs_engine import Engine, InputError
from rs_engine.backends.fused import passes
from rs_engine.backends.fused.lowering import lower
from rs_engine.loading import load_model
from rs_engine.metrics import psnr
from rs_engine.resample import bicubic
from support.commands import run
from support.graphs import largest_difference


@pytest.fixture(scope="module")
def truths(real_data):
    images = [np.asarray(Image.open(path)) for path in sorted(real_data.glob("aerial/test/*.png"))]
    assert len(images) == 168
    return [image[: len(image) // 4 * 4, : image.shape[1] // 4 * 4] for image in images]


def mean_psnr(model, truths):
    inputs = (bicubic(truth, len(truth) // 4, truth.shape[1] // 4) for truth in truths)
    pairs = zip(Engine(model).map(inputs), truths, strict=True)
    return np.mean([psnr(result, truth, border=4) for result, truth in pairs])


@pytest.mark.parametrize(("model", "expected"), [("tiny", 27.15), ("compact", 27.41)])
def test_the_published_quality(truths, model, expected):
    assert mean_psnr(model, truths) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("model", ["tiny", "compact"])
def test_real_scenes_tile_without_seams(truths, model):
    whole, tiled = (Engine(model, backend="cpu", precision="fp32", tile=t) for t in (256, 128))
    assert max(largest_difference(whole(scene), tiled(scene)) for scene in truths[::40]) <= 1


@pytest.mark.parametrize(("model", "least"), [("tiny", 48), ("compact", 46)])
def test_int8_stays_in_its_budget(real_data, model, least):
    with prepared(model, None, None) as subject:
        int8 = measure(subject, real_data / "aerial/test", ["cpu"], lambda _: None).rows[-1]
    assert (int8.precision, int8.mean_psnr >= least, int8.loss <= 0.05) == ("int8", True, True)


@pytest.fixture(scope="module")
def rrdb_wgan(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rrdb")
    assert run("rs-export", "--model", "rrdb_wgan", cwd=folder).returncode == 0
    return folder / "rrdb_wgan.onnx"


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_rrdb_wgan_builds_as_a_real_plan(real_data, rrdb_wgan, tmp_path, precision):
    pytest.importorskip("tensorrt_rtx")
    plan = ("--backend", "tensorrt", "--target", "sm89", "--plan", "rrdb.plan")
    tiles = ("--tiles", real_data / "aerial/train", "--count", 16)
    result = run("rs-build", rrdb_wgan, "--precision", precision, *plan, *tiles, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "rrdb.plan").stat().st_size > 16_697_987  # a byte a weight


def test_rrdb_wgan_from_export_to_picture(truths, rrdb_wgan):
    path = rrdb_wgan
    assert mean_psnr(path, truths[::21]) > mean_psnr("compact", truths[::21])
    scene = truths[100][:24]
    whole, tiled = (Engine(path, backend="cpu", precision="fp32", tile=t) for t in (256, 128))
    assert largest_difference(whole(scene), tiled(scene)) <= 1
    assert len(passes.optimise(lower(load_model(path))).convs) == 69 * 6 + 12


@pytest.mark.parametrize("name", ["rotated.tif", "Miriam.A2012270.2050.2km.jpg"])
def test_real_rasters_keep_their_bounds(real_data, tmp_path, name):
    Engine("tiny").process(real_data / "formats" / name, tmp_path / "out.tif")
    with (
        rasterio.open(real_data / "formats" / name) as before,
        rasterio.open(tmp_path / "out.tif") as after,
    ):
        assert (after.crs, after.width) == (before.crs, 4 * before.width)
        assert after.bounds == pytest.approx(before.bounds)


@pytest.mark.parametrize(
    "name", ["RGB.byte.tif", "basn2c16.png", "cog_cmap.tif", "s2_bgrn_uint16.tif"]
)
def test_real_files_beyond_this_release_are_refused(real_data, tmp_path, name):
    with pytest.raises(InputError, match=name):
        Engine("tiny").process(real_data / "formats" / name, tmp_path / name)
