import numpy as np
import onnx
import pytest
import rasterio
from PIL import Image

from rs_engine import Engine, InputError, OutputError
from rs_engine.graph.info import ModelInfo
from rs_engine.models.model import Model
from rs_engine.pictures.resample import bicubic
from support import graphs
from support.commands import run
from support.graphs import largest_difference, picture
from support.rasters import files_in, pixels, upscaled, upscaled_pixels, write

CLOUD = np.broadcast_to(np.arange(256) >= 120, (100, 256))
FRAME = picture(100, 256) // 3 + np.uint8(150) * CLOUD[..., None] + 1


@pytest.fixture(scope="module")
def by_redness(tmp_path_factory):
    """A cloud model whose answer is known: whatever is more than half red."""
    g, path = graphs.Graph(), tmp_path_factory.mktemp("clouds") / "red.onnx"
    score = g.op("Conv", "x", g.constant(np.reshape([50, 0, 0], (1, 3, 1, 1))), g.constant([-25]))
    info = ModelInfo(1, 3, 1, 32, 0, task="clouds", size_multiple=32)
    path.write_bytes(Model(onnx.load(g.save(path, g.op("Sigmoid", score))), info).to_bytes())
    return path


@pytest.mark.slow
def test_a_mask_is_georeferenced_and_tells_nodata_from_clear_sky(source, by_redness, small_blocks):
    frame = FRAME.astype(np.uint16)[..., ::-1] * 40
    frame[..., 0], frame[:50, :60] = 5000, 0
    with rasterio.open(write(source, frame, nodata=0), "r+") as file:
        file.descriptions = ["blue", "green", "red"]
    expected = np.where(frame[..., 0] == 0, 255, CLOUD)
    with rasterio.open(source) as scene, upscaled(Engine(by_redness), source) as mask:
        assert (mask.crs, mask.transform, mask.nodata) == (scene.crs, scene.transform, 255)
        assert np.array_equal(mask.read(), [expected])
    result = run("rs-infer", source, source.with_name("mask.png"), "--model", by_redness)
    assert f"cloud cover {CLOUD.sum() / (expected != 255).sum():.1%}" in result.stdout
    assert np.array_equal(Image.open(source.with_name("mask.png")), expected)
    with pytest.raises(OutputError, match="cannot hold a mask"):
        Engine(by_redness).process(source, source.with_name("mask.jpg"))


@pytest.mark.parametrize("shape", [(32, 32, 3), (1, 1), (45, 70, 5)])
def test_cloud_gan_gives_a_mask_of_the_inputs_size(shape):
    frame = picture(*shape[:2], bands=(*shape, 1)[2]).reshape(shape)
    mask = Engine("cloud_gan")(frame)
    assert (mask.shape, mask.dtype, mask.max() <= 1) == (shape[:2], np.uint8, True)


@pytest.mark.slow
def test_a_cloud_model_passes_the_first_load_check_in_batches(
    by_redness, fake_gpu, checks_on_first_load
):
    fake_gpu.memory = 3 << 20
    with Engine(by_redness, backend="fused", tile=96) as engine:
        assert engine.pipeline.largest.batch > 1
        assert np.array_equal(engine(FRAME[:9, 100:140]), CLOUD[:9, 100:140])


def test_cloud_gan_tiles_without_seams():
    frame = bicubic(picture(8, 300), 32, 1200)
    whole, tiled = (Engine("cloud_gan", backend="cpu", tile=t) for t in (1216, 512))
    chances = whole.pipeline.start(frame).result()
    assert largest_difference(chances, tiled.pipeline.start(frame).result()) <= 1
    assert chances.std() > 2


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_skipping_clouds_spares_the_network_and_shows_no_step(source, by_redness, inferred, dtype):
    engine = Engine("tiny", backend="cpu", precision="fp32", tile=96)
    options = {"value_range": (0, 255), "cloud_model": by_redness}
    sharp = upscaled_pixels(engine, write(source, FRAME.astype(dtype)), **options).astype(float)
    work = sum(inferred)
    inferred.clear()
    result = upscaled_pixels(engine, source, skip_clouds=True, **options)
    assert sum(inferred[1:]) < 0.62 * work
    smooth = bicubic(FRAME, 400, 1024).astype(float)
    assert largest_difference(result[:, :480], sharp[:, :480]) <= 1
    assert largest_difference(result[:, 512:], smooth[:, 512:]) <= 1
    shares = [
        np.sum((result - smooth)[part] * (sharp - smooth)[part])
        / np.sum((sharp - smooth)[part] ** 2)
        for part in (np.s_[:, x : x + 4] for x in range(476, 516, 4))
    ]
    assert np.abs(np.diff(shares)).max() < 0.25


def test_masks_can_go_beside_the_outputs(engine, tmp_path, by_redness):
    (tmp_path / "in").mkdir()
    Image.fromarray(FRAME).save(tmp_path / "in/a.png")
    options = {"skip_clouds": True, "cloud_mask": True, "cloud_model": by_redness}
    report = engine.process(tmp_path / "in", tmp_path / "out", **options)
    assert files_in(tmp_path / "out") == ["a.clouds.tif", "a.png"]
    assert (report.cloud_cover, report.pixels) == (
        {tmp_path / "out/a.clouds.tif": CLOUD.mean()},
        CLOUD.size,
    )
    with rasterio.open(tmp_path / "out/a.clouds.tif") as mask:
        assert np.array_equal(pixels(mask)[..., 0], CLOUD)
    with pytest.raises(InputError, match="not a cloud model"):
        engine.process(tmp_path / "in", tmp_path / "other", skip_clouds=True, cloud_model="tiny")


@pytest.fixture(scope="module")
def with_shadows(tmp_path_factory):
    """Cloud is what is more than half red, and shadow what is less than half green."""
    g, path = graphs.Graph(), tmp_path_factory.mktemp("clouds") / "two.onnx"
    weights = g.constant(np.reshape([50, 0, 0, 0, -50, 0], (2, 3, 1, 1)))
    chances = g.op("Sigmoid", g.op("Conv", "x", weights, g.constant([-25, 25])))
    info = ModelInfo(1, 3, 2, 0, 0, task="clouds")
    path.write_bytes(Model(onnx.load(g.save(path, chances)), info).to_bytes())
    return path


def test_shadows_are_marked_only_when_asked_and_cloud_wins(
    engine, source, with_shadows, by_redness
):
    frame = np.array([[[9, 200, 9], [200, 200, 9], [9, 9, 9], [200, 9, 9], [0, 0, 0]]], np.uint8)
    masker = Engine(with_shadows)
    assert upscaled_pixels(masker, write(source, frame, nodata=0)).ravel().tolist() == [
        0,
        1,
        0,
        1,
        255,
    ]
    assert upscaled_pixels(masker, source, shadows=True).ravel().tolist() == [0, 1, 2, 1, 255]
    both = {"skip_clouds": True, "cloud_mask": True, "shadows": True}
    report = engine.process(source, source.with_name("a.tif"), cloud_model=with_shadows, **both)
    assert list(report.cloud_cover.values()) == [0.5]
    with pytest.raises(InputError, match="no output for shadows"):
        engine.process(source, source.with_name("b.tif"), cloud_model=by_redness, **both)


def test_the_probability_of_cloud_and_a_chip_too_small_to_judge(source, with_shadows, caplog):
    frame = np.array([[[120, 9, 9], [135, 9, 9], [0, 0, 0]]], np.uint8)
    chances = upscaled_pixels(
        Engine(with_shadows), write(source, frame, nodata=0), probability=True
    )
    expected = 1 / (1 + np.exp(25 - 50 * np.array([120, 135, np.nan]) / 255))
    assert chances.ravel() == pytest.approx(expected, abs=0.03, nan_ok=True)
    assert "too small to judge" in caplog.text
