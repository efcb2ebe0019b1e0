"""Engine on arrays, on the cpu backend."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rs_engine import BackendError, Engine, InputError, NumericError
from rs_engine.models.files import READY_MODELS
from rs_engine.pictures.metrics import psnr
from rs_engine.system import libraries
from support import graphs
from support.graphs import largest_difference, picture, reference


def exact(model="tiny", **options):
    return Engine(model, backend="cpu", precision="fp32", **options)


@pytest.mark.parametrize("model", ["compact", "tiny"])
def test_tiled_and_whole_match_plain_onnx_runtime(model):
    frame = picture(101, 135)
    whole, tiled = exact(model)(frame), exact(model, tile=64)(frame)
    assert largest_difference(whole, reference(READY_MODELS[model], frame)) < 0.51
    assert largest_difference(whole, tiled) <= 1


def test_the_default_precision_stays_close():
    small = picture(64, 64)
    result = Engine(backend="cpu")(small)
    assert psnr(result, exact("compact")(small)) > 50


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (65, 67), (256, 1281)])
def test_exactly_four_times_the_size(size):
    result = exact(tile=512)(picture(*size))
    assert (result.shape, result.dtype) == ((4 * size[0], 4 * size[1], 3), np.uint8)


@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)])
def test_a_checkerboard_is_clamped_and_never_wraps(engine, dtype, white):
    board = (np.indices((40, 40)) // 4).sum(axis=0) % 2
    frame = np.dstack([board] * 3)
    result = engine((frame * white).astype(dtype)) / white
    assert (result.min(), result.max()) == (0, 1)
    assert (
        largest_difference(255 * result, reference(READY_MODELS["tiny"], np.uint8(255 * frame)))
        < 0.6
    )


def test_strided_and_read_only_arrays(engine):
    view = np.asfortranarray(picture(40, 50))[::-2, ::3, ::-1]
    view.flags.writeable = False
    assert np.array_equal(engine(view), engine(view.copy(order="C")))


@pytest.mark.parametrize("extra_axes", [(), (1,)])
def test_grey_stays_grey(engine, extra_axes):
    grey = picture(20, 30)[..., 0]
    result = engine(grey.reshape(20, 30, *extra_axes))
    assert result.shape == (80, 120, *extra_axes)
    assert largest_difference(result.squeeze(), engine(np.dstack([grey] * 3)).mean(axis=2)) <= 0.5


def test_extra_bands_keep_their_order(engine):
    frame = picture(12, 14, bands=5)
    expected = np.dstack([engine(frame[..., :3]), engine(frame[..., 3]), engine(frame[..., 4])])
    assert np.array_equal(engine(frame), expected)


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("u2", 0.8, 0),
        ("u2", 16, 0),
        (">u2", 257, 0),
        ("i2", 250, -32000),
        ("f4", 1, 0),
        ("f8", 1e-3, 1e6),
    ],
)
def test_other_dtypes_keep_their_units(engine, dtype, gain, offset):
    frame = picture(48, 48)
    result = engine((frame * float(gain) + offset).astype(dtype))
    assert result.dtype == dtype
    assert psnr((result.astype(float) - offset) / gain, engine(frame)) > 38


def test_a_saturated_pixel_survives_and_spares_the_rest(engine):
    truth = picture(256, 256).astype(np.uint16) * 4
    frame = truth.reshape(64, 4, 64, 4, 3).mean(axis=(1, 3)).astype(np.uint16)
    hot = frame.copy()
    hot[2, 2] = 65535
    result = engine(hot)
    assert result[8:12, 8:12].min() > 64000
    assert psnr(result[64:], truth[64:]) > psnr(engine(frame)[64:], truth[64:]) - 0.1


def test_faint_floats_are_not_lost_in_the_networks_noise(engine):
    frame = picture(32, 32)
    assert psnr(engine(frame * np.float32(1e-6)) * 1e6, engine(frame)) > 38


def test_a_flat_frame_stays_flat(engine):
    assert (engine(np.full((5, 5), 1234, np.uint16)) == 1234).all()


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (None, "NumPy or GPU array"),
        (np.zeros((0, 4, 3), np.uint8), "not empty"),
        (np.zeros((3, 100, 100), np.uint8), "height, width"),
        (np.zeros((1, 4, 4, 3), np.uint8), "height, width"),
        (np.zeros((4, 4), bool), "bool"),
        (np.full((4, 4), np.nan), "NaN"),
        (np.ma.masked_equal(np.eye(4), 0), "masked"),
    ],
)
def test_bad_frames_name_their_fault(engine, frame, cause):
    with pytest.raises(InputError, match=cause):
        engine(frame)


def test_a_used_engine_equals_a_fresh_one_from_any_thread(engine):
    frames = [picture(10 + 7 * i, 30, seed=i) for i in range(8)]
    expected = [exact()(frame) for frame in frames]
    with ThreadPoolExecutor(4) as pool:
        for results in (list(engine.map(frames)), list(pool.map(engine, frames))):
            assert len(results) == 8
            assert all(map(np.array_equal, results, expected))


def test_nan_from_the_network_is_an_error(tmp_path):
    def broken(g):
        return g.shuffle(g.op("Sqrt", g.op("Sub", g.conv("x", 3, 12), g.constant(99))), 2)

    with pytest.raises(NumericError):
        exact(graphs.write(tmp_path, broken))(picture(8, 8))


def test_a_closed_engine_says_so():
    with exact() as engine:
        pass
    with pytest.raises(BackendError, match="closed"):
        engine(picture(4, 4))


def test_onnx_runtime_stands_in_for_openvino(engine, monkeypatch):
    frame = picture(20, 21)
    expected = engine(frame)
    monkeypatch.setattr(libraries, "installed", lambda name: name != "openvino")
    monkeypatch.delattr(libraries, "openvino")
    assert largest_difference(exact()(frame), expected) <= 1
