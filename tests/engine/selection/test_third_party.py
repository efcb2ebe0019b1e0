"""ONNX files with no description of their own, and files that are not models."""

import json

import numpy as np
import onnx
import pytest

from rs_engine import Engine, ModelError
from rs_engine.graph.info import METADATA_KEY
from rs_engine.models.files import READY_MODELS
from rs_engine.selection.loading import load_model
from support import graphs
from support.graphs import largest_difference, picture, reference


def exact(path, **options):
    return Engine(path, backend="cpu", precision="fp32", **options)


@pytest.mark.parametrize("build", [*graphs.COVERED, graphs.uncovered])
def test_probed_models_tile_without_seams(tmp_path, build):
    path, frame = graphs.write(tmp_path, build), picture(45, 70)
    assert largest_difference(exact(path, tile=32)(frame), reference(path, frame)) < 0.6


def test_a_fixed_size_model_takes_any_frame(tmp_path):
    frame = picture(50, 90)
    expected = reference(graphs.write(tmp_path, graphs.srvgg), frame)
    engine = exact(graphs.write(tmp_path, graphs.srvgg, shape=(1, 3, 32, 48)))
    assert largest_difference(engine(frame), expected) < 0.6
    assert engine(frame[:5, :7]).shape == (20, 28, 3)


def test_a_size_multiple_is_found_and_padded_to(tmp_path):
    def folding(g):
        return g.shuffle(g.last(g.op("SpaceToDepth", "x", blocksize=2), 12, 48), 4)

    path, frame = graphs.write(tmp_path, folding), picture(41, 39)
    engine = exact(path, tile=17)
    assert (engine.info.scale, engine.info.size_multiple) == (2, 2)
    padded = np.pad(frame, [(0, 1), (0, 1), (0, 0)], mode="edge")
    assert largest_difference(engine(frame), reference(path, padded)[:82, :78]) < 0.6


def test_channels_last_in_0_to_255(tmp_path):
    def tensorflow_style(g):
        x = g.nearest(g.op("Transpose", "x", perm=[0, 3, 1, 2]), 2)
        return g.op("Transpose", g.op("Add", x, g.constant(2)), perm=[0, 2, 3, 1])

    engine = exact(graphs.write(tmp_path, tensorflow_style, shape=("n", "h", "w", 3)))
    frame = picture(9, 11) // 2
    assert np.array_equal(engine(frame), frame.repeat(2, 0).repeat(2, 1) + 2)


def test_an_old_one_band_model_upscales_each_band(tmp_path):
    def espcn(g):
        return g.shuffle(g.last("x", 1, 9), 3, mode=None)

    path, frame = graphs.write(tmp_path, espcn, shape=(1, 1, "h", "w"), opset=9), picture(9, 11)
    expected = np.dstack([reference(path, band) for band in np.dsplit(frame, 3)])
    assert largest_difference(exact(path)(frame), expected) < 0.6


def test_a_model_that_sees_everything_is_reported(tmp_path, caplog):
    def normalising(g):
        mean = g.op("GlobalAveragePool", "x")
        return g.nearest(g.op("Add", "x", g.op("Sin", g.times(mean, 1e3))), 2)

    assert load_model(graphs.write(tmp_path, normalising)).info.halo == 128
    assert "seams" in caplog.text


def test_a_classifier_is_not_an_upscaler(tmp_path):
    def classifier(g):
        return g.op("GlobalAveragePool", g.conv("x", 3, 10))

    with pytest.raises(ModelError, match="does not upscale"):
        load_model(graphs.write(tmp_path, classifier))


@pytest.mark.parametrize("kept", [0, 1000])
def test_a_truncated_file_is_named(tmp_path, kept):
    (tmp_path / "cut.onnx").write_bytes(READY_MODELS["tiny"].read_bytes()[:kept])
    with pytest.raises(ModelError, match=r"cut\.onnx is not a readable"):
        load_model(tmp_path / "cut.onnx")


@pytest.mark.parametrize(
    ("change", "cause"), [({"format_version": 2}, "later release"), ({"scale": 0}, "damaged")]
)
def test_metadata_that_cannot_be_trusted(tmp_path, change, cause):
    proto = onnx.load(READY_MODELS["tiny"])
    stored = json.loads(proto.metadata_props[0].value)
    onnx.helper.set_model_props(proto, {METADATA_KEY: json.dumps(stored | change)})
    onnx.save(proto, tmp_path / "changed.onnx")
    with pytest.raises(ModelError, match=cause):
        load_model(tmp_path / "changed.onnx")


def test_a_classifier_gets_one_short_line(tmp_path):
    def classifier(g):
        return g.op("Flatten", g.op("GlobalAveragePool", g.conv("x", 3, 10)))

    with pytest.raises(ModelError, match=r"^this is not a picture-to-picture model.{0,260}$"):
        load_model(graphs.write(tmp_path, classifier))


def test_the_range_is_the_one_that_restores_best(tmp_path):
    def nearly_right_in_any(g):
        """It interpolates steps of over a level, and merely repeats pixels below that."""
        smooth = g.op("Resize", "x", "", g.constant([1, 1, 2, 2]), mode="cubic", cubic_coeff_a=-0.9)
        detail = g.op("Sub", smooth, g.nearest("x", 2))
        return g.op("Sub", smooth, g.op("Clip", detail, g.constant(-0.5), g.constant(0.5)))

    assert load_model(graphs.write(tmp_path, nearly_right_in_any)).info.value_range == (0, 255)
