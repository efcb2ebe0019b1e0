"""What a user states of somebody else's ONNX model is stored in it."""

import numpy as np
import pytest
import rasterio

from rs_engine import Engine, InputError
from rs_export.foreign_onnx import Stated, adopt
from support import graphs
from support.graphs import largest_difference, picture
from support.rasters import upscaled_pixels, write

NAMES = ["blue", "green", "red", "nir"]


def adopted(tmp_path, build, stated, **options):
    adopt(graphs.write(tmp_path, build, **options), stated, tmp_path / "ours.onnx")
    return Engine(tmp_path / "ours.onnx", backend="cpu", precision="fp32")


def brightening_the_first_band(g):
    return g.op("Add", g.nearest("x", 2), g.constant(np.reshape([1, 0, 0], (3, 1, 1))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stated", "added"),
    [
        (Stated((0, 255)), [1, 0, 0]),
        (Stated((0, 255), ["blue", "green", "red"]), [0, 0, 1]),
        (Stated(bands=["green", "blue", "red"], mean=[99, 9, 9], std=[3, 50, 50]), [0, 3, 0]),
    ],
)
def test_an_upscalers_range_order_and_normalisation(tmp_path, stated, added):
    frame = picture(9, 11) // 2
    result = adopted(tmp_path, brightening_the_first_band, stated)(frame)
    assert largest_difference(result, frame.repeat(2, 0).repeat(2, 1) + added) == 0


def by_near_infrared(g):
    """Scores for clear, shadow and cloud, from the normalised fourth band."""
    weights = np.zeros((3, 4, 1, 1))
    weights[1:, 3, 0, 0] = -40, 40
    return g.op("Conv", "x", g.constant(weights), g.constant([0, -40, -40]))


def test_a_cloud_model_gets_its_bands_by_name_and_in_reflectance(tmp_path):
    stated = Stated(None, NAMES, [0.3] * 4, [0.1] * 4, ["clear", "shadow", "cloud"])
    masker = adopted(tmp_path, by_near_infrared, stated, shape=(1, 4, 32, 32))
    scene = picture(50, 70, 5).astype(np.uint16) * 20 + 510
    with rasterio.open(write(tmp_path / "in.tif", scene), "r+") as file:
        file.descriptions = ["B11", "B08", "B04", "B03", "B02"]
    expected = (scene[..., 1] > 4000) + 2 * (scene[..., 1] < 2000)
    assert len(np.unique(expected)) == 3
    mask = upscaled_pixels(masker, tmp_path / "in.tif", shadows=True)
    assert np.array_equal(mask[..., 0], expected)
    with pytest.raises(InputError, match="none here is named"):
        upscaled_pixels(masker, write(tmp_path / "in.tif", scene))
    mask = upscaled_pixels(masker, tmp_path / "in.tif", bands=(5, 4, 3, 2))
    assert np.array_equal(mask[..., 0], expected == 1)


def above_the_windows_mean(g):
    difference = g.op("Sub", "x", g.op("GlobalAveragePool", "x"))
    return g.op("Conv", difference, g.constant(np.reshape([400, 0, 0], (1, 3, 1, 1))))


def test_a_fixed_window_lies_on_one_grid_whatever_is_asked_for(tmp_path):
    stated = Stated(classes=["cloud"], overlap=0.25)
    masker = adopted(tmp_path, above_the_windows_mean, stated, shape=(1, 3, 32, 32))
    scene = picture(150, 170)
    mirrored = np.pad(scene[..., 0], (8, 40), "symmetric")
    means = np.lib.stride_tricks.sliding_window_view(mirrored, (32, 32))[::24, ::24].mean((2, 3))
    margin = scene[..., 0] - means.repeat(24, 0).repeat(24, 1)[4:154, 4:174]
    source, plain = write(tmp_path / "in.tif", scene), np.abs(margin) > 0.05
    mask = upscaled_pixels(masker, source)[..., 0]
    assert np.array_equal(mask[plain], (margin > 0)[plain])
    part = upscaled_pixels(masker, source, window=(97, 83, 50, 67))[..., 0]
    assert np.array_equal(part, mask[83:, 97:147])


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        (Stated(mean=[1, 2]), "--mean has 2"),
        (Stated(classes=["clear", "cloud"]), "has 3 outputs"),
        (Stated(classes=["a", "b", "c"]), "one is cloud"),
        (Stated(overlap=0.2), "is for a cloud model"),
    ],
)
def test_a_statement_that_does_not_fit_is_refused(tmp_path, stated, cause):
    with pytest.raises(InputError, match=cause):
        adopted(tmp_path, by_near_infrared, stated, shape=(1, 4, 32, 32))
