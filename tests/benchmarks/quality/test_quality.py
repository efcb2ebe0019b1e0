import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from skimage.feature import local_binary_pattern
from skimage.metrics import structural_similarity

from rs_bench import cli
from rs_bench.quality import similarity
from rs_bench.quality.samples import samples_of
from rs_bench.quality.scores import Assessment, Gain
from rs_bench.quality.verdict import verdict
from rs_engine.models.files import READY_MODELS
from rs_engine.pictures.clouds import Confusion
from rs_engine.pictures.resample import bicubic
from support import graphs, rasters
from support.commands import run
from support.graphs import picture


def sharp_and_soft(height, width):
    sharp = picture(height, width, bands=1, seed=0)[..., 0]
    soft = bicubic(bicubic(sharp, height // 4, width // 4), height, width)
    return sharp.astype(float), soft.astype(float)


@pytest.mark.parametrize(
    ("size", "fsim", "ssim"),
    [
        ((64, 80), 0.606457, 0.313590),
        ((75, 93), 0.600959, 0.293385),
        ((520, 600), 0.830655, 0.298644),
    ],
)
def test_fsim_and_ssim_agree_with_piq(size, fsim, ssim):
    """The figures are those of piq 0.8.0, which cannot be imported without torchvision."""
    pair = sharp_and_soft(*size)
    assert (similarity.fsim(*pair), similarity.ssim(*pair)) == pytest.approx((fsim, ssim), abs=2e-5)


def test_uiq_is_ssim_without_its_constants():
    pair = sharp_and_soft(40, 50)
    expected = structural_similarity(*pair, data_range=255, K1=0, K2=0)
    assert similarity.uiq(*pair, window=7) == pytest.approx(expected)
    assert similarity.uiq(np.zeros((9, 9)), np.zeros((9, 9))) == 1


def test_local_binary_patterns_agree_with_scikit_image_but_for_ties():
    levels = np.random.default_rng(0).permutation(256).astype(np.uint8).reshape(16, 16)
    theirs = local_binary_pattern(levels, 4, 1).astype(np.uint8)[1:-1, 1:-1]
    ours = similarity.local_binary_patterns(levels)
    for their_bit, our_bit in enumerate((4, 6, 0, 2)):  # right, up, left, down
        assert np.array_equal(theirs >> their_bit & 1, ours >> our_bit & 1)
    assert not similarity.local_binary_patterns(np.ones((3, 3))).any()
    ramp = np.tile(np.arange(9.0), (9, 1))
    assert similarity.lbp_comparison(ramp, ramp) == (0, 0)
    assert similarity.lbp_comparison(ramp, ramp.T) == (1, 0)


def test_the_four_rates():
    cloud, truth = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [6, 2, 4, 8], axis=1).astype(bool)
    c = Confusion.between(cloud, truth)
    rates = c.iou, c.recognition_rate, c.precision, c.false_detection_rate, c.miss_rate
    assert rates == pytest.approx((6 / 12, 14 / 20, 6 / 8, 2 / 10, 4 / 10))


@pytest.mark.slow
def test_the_command_scores_beside_the_baseline(imagery, tmp_path):
    result = run(
        "rs-bench", "quality", "--model", "tiny", "--data", imagery, "--json", tmp_path / "q.json"
    )
    assert result.returncode == 0, result.stderr
    rows = json.loads((tmp_path / "q.json").read_text())["results"][0]["rows"]
    assert list(rows) == ["bicubic", "tiny"]
    assert all(rows["tiny"][key] > rows["bicubic"][key] for key in ("PSNR", "SSIM", "FSIM", "UIQ"))


@pytest.mark.slow
def test_a_folder_with_masks_is_scored_for_clouds(tmp_path):
    cloud = np.tri(40, dtype=np.uint8)
    for folder, array in (("images", 40 + 150 * cloud), ("masks", 255 * cloud)):
        (tmp_path / folder).mkdir()
        Image.fromarray(array).save(tmp_path / folder / "a.png")
    lines = [
        line.split() for line in run("rs-bench", "quality", "--data", tmp_path).stdout.splitlines()
    ]
    assert ["Otsu", *["1.0000"] * 3, "0.0000", "0.0000", "1.0000"] in lines
    assert any(line[:1] == ["cloud_gan"] for line in lines)


def quality(tmp_path, data, *models):
    named = [word for model in models for word in ("--model", str(model))]
    files = ["--json", str(tmp_path / "q.json"), "--html", str(tmp_path / "q.html")]
    cli.app(["quality", "--data", str(data), *named, *files], standalone_mode=False)
    return json.loads((tmp_path / "q.json").read_text())["results"][0]


def shapes(side):
    """Sharp rectangles, which a trained model restores far better than Lanczos."""
    random, image = np.random.default_rng(0), np.full((side, side, 4), 120, np.uint8)
    for top, left, height, width in random.integers((0, 0, 12, 12), (side, side, 60, 60), (60, 4)):
        image[top : top + height, left : left + width] = random.integers(40, 200) + random.integers(
            0, 30, 4
        )
    return image


def test_one_deep_raster_with_gaps_is_scored_band_by_band_in_its_own_units(tmp_path):
    scene = shapes(256).astype(np.uint16) * 20
    scene[..., 3] *= 4
    scene[:, :100] = 0
    rasters.write(tmp_path / "<i>.tif", scene, nodata=0)
    int8 = READY_MODELS["nano"].with_suffix(".int8.onnx")
    scores = quality(tmp_path, tmp_path / "<i>.tif", "nano", int8)
    plain, lanczos, nano, _ = scores["assessments"].values()
    assert list(nano["bands"]) == ["red", "green", "blue", "band 4"]
    assert list(nano["gains"]) == ["clean", "camera", "link"]
    assert nano["gains"]["clean"]["mean"] > lanczos["gains"]["clean"]["mean"] > 0
    assert 3 < nano["bands"]["band 4"]["rmse"] / nano["bands"]["red"]["rmse"] < 5
    assert 0 < nano["ndvi_error"] < 0.1 > plain["ndvi_error"]
    assert scores["verdict"].startswith("Use ")
    page = (tmp_path / "q.html").read_text("utf-8")
    assert all(text in page for text in ("The worst", "enlarged as they are", "&lt;i&gt;.tif"))
    assert "<i>" not in page


def test_a_model_that_only_blurs_is_not_worth_using(tmp_path):
    def blur(g):
        box = g.constant(np.eye(3)[..., None, None] * np.full((7, 7), 1 / 49))
        edges = g.constant([0, 0, 3, 3] * 2, np.int64)
        return g.op("Conv", g.op("Pad", g.nearest("x", 4), edges, mode="edge"), box)

    Image.fromarray(shapes(128)[..., :3]).save(tmp_path / "a.png")
    said = quality(tmp_path, tmp_path / "a.png", graphs.write(tmp_path, blur))["verdict"]
    assert said.startswith("No model is worth using here, so keep Lanczos")


@pytest.mark.parametrize(
    ("fault", "cause"), [({"invented_stripe": 12}, "stripes"), ({"shift": 1}, "means")]
)
def test_a_gain_does_not_make_up_for_a_picture_that_cannot_be_trusted(fault, cause):
    plain = Assessment({"clean": Gain(0, 0, 0)}, {}, None, 0.1, 0.3)
    model = replace(plain, gains={"clean": Gain(2, 1, 3)}, **fault)
    said = verdict({"bicubic": plain, "Lanczos": plain, "sharp": model})
    assert said.startswith("No model")
    assert cause in said


def test_a_huge_raster_is_only_sampled(tmp_path):
    size = 'rasterXSize="90000" rasterYSize="90000"'
    band = '<VRTRasterBand dataType="Byte" band="1"/>'
    (tmp_path / "a.vrt").write_text(f"<VRTDataset {size}>{band}</VRTDataset>")
    assert [s.pixels.shape for s in samples_of(str(tmp_path / "a.vrt"), 8)] == [(512, 512, 1)] * 16
