"""Real imagery. RS_TEST_DATA names a folder that holds aerial, clouds, set5 and formats."""

import numpy as np
import pytest
from PIL import Image

from rs_bench.drift import measure
from rs_bench.quality.clouds import CloudJudge
from rs_bench.quality.upscalers import UpscalerJudge
from rs_bench.subject import prepared
from rs_engine import Engine
from rs_engine.backends.fused.graph import passes
from rs_engine.backends.fused.graph.lowering import lower
from rs_engine.pictures.metrics import psnr
from rs_engine.pictures.resample import bicubic
from rs_engine.selection.loading import load_model
from rs_export.catalogue import CATALOGUE
from rs_export.checkpoints import load_generator
from support.commands import run
from support.graphs import largest_difference

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def truths(real_data):
    images = [np.asarray(Image.open(path)) for path in sorted(real_data.glob("aerial/test/*.png"))]
    assert len(images) == 168
    return [image[: len(image) // 4 * 4, : image.shape[1] // 4 * 4] for image in images]


def mean_psnr(model, truths):
    inputs = (bicubic(truth, len(truth) // 4, truth.shape[1] // 4) for truth in truths)
    pairs = zip(Engine(model).map(inputs), truths, strict=True)
    return np.mean([psnr(result, truth, border=4) for result, truth in pairs])


@pytest.mark.parametrize(
    ("model", "expected"), [("nano", 26.95), ("tiny", 27.30), ("compact", 27.57)]
)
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
    if precision == "int8":
        assert (
            "346 of 351 convolutions are quantised; the backend runs 346 in INT8" in result.stdout
        )
        assert "of those both read and write INT8" in result.stdout


def test_rrdb_wgan_from_export_to_picture(truths, rrdb_wgan):
    path = rrdb_wgan
    assert mean_psnr(path, truths[::21]) > mean_psnr("compact", truths[::21]) - 0.08
    scene = truths[100][:24]
    whole, tiled = (Engine(path, backend="cpu", precision="fp32", tile=t) for t in (256, 128))
    assert largest_difference(whole(scene), tiled(scene)) <= 1
    assert len(passes.optimise(lower(load_model(path))).steps) == 69 * 6 + 12


@pytest.mark.parametrize("model", ["edge_gan", "wavelet_gan"])
def test_the_other_upscalers_are_close_to_compact(truths, model):
    generator, some = load_generator(CATALOGUE[model].weights), truths[::8]
    inputs = (bicubic(truth, len(truth) // 4, truth.shape[1] // 4) for truth in some)
    results = (255 * generator.run(small / np.float32(255)).clip(0, 1) for small in inputs)
    score = np.mean([psnr(*pair, border=4) for pair in zip(results, some, strict=True)])
    assert score > mean_psnr("compact", some) - 0.3  # which is 1.9 dB over bicubic


def test_cloud_gan_finds_clouds_and_nothing_else(real_data):
    judge = CloudJudge(real_data / "clouds/test", real_data / "aerial/test")
    judge.add("cloud_gan", Engine("cloud_gan"), lambda _: None)
    otsu, ours = judge.scores.rows.values()
    assert otsu["IoU"] == pytest.approx(0.31, abs=0.015)
    assert ours["IoU"] >= 0.80
    assert ours["IoU stretched"] >= ours["IoU"] - 0.03
    assert ours["called cloud in clear"] < 0.003


def test_cloud_gan_gives_nearly_the_same_mask_in_int8(real_data):
    scenes = [
        np.asarray(Image.open(path)) for path in sorted(real_data.glob("clouds/test/images/*"))
    ]
    exact, quick = (Engine("cloud_gan", backend="cpu", precision=p) for p in ("fp32", "int8"))
    assert np.mean([exact(scene) == quick(scene) for scene in scenes[::3]]) > 0.99


def test_compact_holds_on_other_sites(real_data):
    judge = UpscalerJudge(real_data / "survey/test/naip", None, 4, False, None)
    judge.add("compact", Engine("compact"), lambda _: None)
    found = judge.scores.assessments["compact"]
    assert found.field_score == pytest.approx(1.40, abs=0.02)
    assert found.bands["nir"].gains["clean"].mean > 1.5
    assert (found.shift <= 0.15, found.invented_stripe <= 2) == (True, True)


def test_bicubic_scores_on_set5_as_it_is_published(real_data):
    judge = UpscalerJudge(real_data / "set5/HR", real_data / "set5/LR_x4", 4, True, None)
    assert judge.scores.rows["bicubic"]["PSNR"] == pytest.approx(28.42, abs=0.02)
    assert judge.scores.rows["bicubic"]["SSIM"] == pytest.approx(0.8104, abs=0.001)
