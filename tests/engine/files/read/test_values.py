"""Dtypes, bands, outliers and nodata."""

import numpy as np
import pytest
import rasterio
from rasterio.enums import ColorInterp

from rs_engine import Engine
from rs_engine.files.read import sampling, scene
from rs_engine.pictures.metrics import psnr
from support.graphs import largest_difference, picture
from support.rasters import by_four, pixels, upscaled, upscaled_pixels, write

FRAME = picture(40, 48)
GROUND = np.hypot(*(np.indices((40, 48)) - 20)) < 17


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        *(("uint16", 0.8, 0), ("uint16", 16, 0), ("uint16", 257, 0), ("int16", 100, -20000)),
        *(("int8", 1, -128), ("int32", 1e6, -1e9), ("int64", 1e9, 0), ("float64", 1e-3, 1e9)),
        *(("float32", 1e-7, 0), ("float32", 1 / 255, 0), ("float32", 30, -1000)),
    ],
)
def test_any_dtype_keeps_its_units_and_its_depth(engine, source, dtype, gain, offset):
    result = upscaled_pixels(engine, write(source, (FRAME * float(gain) + offset).astype(dtype)))
    levels = (result.astype(float) - offset) / gain
    assert result.dtype == dtype
    assert psnr(levels, engine(FRAME)) > 38
    assert abs(levels.mean() - FRAME.mean()) < 0.7
    assert len(np.unique(result)) > (1000 if gain > 1 or result.dtype.kind == "f" else 100)


def test_one_range_serves_all_blocks(engine, source, small_blocks):
    frame = (picture(40, 300) * np.linspace(2, 60, 300)[:, None]).astype(np.uint16)
    assert largest_difference(upscaled_pixels(engine, write(source, frame)), engine(frame)) < 60


def test_a_large_scenes_range_comes_from_all_over_it(source, monkeypatch):
    monkeypatch.setattr(sampling, "_VALUES", 1 << 12)
    ramp = np.arange(1, 90_001, dtype=np.float32).reshape(300, 300, 1)
    with scene.open_scene(write(source, ramp)) as opened:
        assert (opened.value_range.black, opened.value_range.white) == (1, 90_000)
    ramp[:, :3] = ramp[:, 13:] = 0  # the chips all miss what is left
    with scene.open_scene(write(source, ramp, nodata=0)) as opened:
        assert opened.value_range.white > 80_000


@pytest.mark.parametrize(("dtype", "extreme"), [("uint16", 65535), ("float32", -3e38)])
def test_an_extreme_pixel_survives_and_spares_the_rest(engine, source, dtype, extreme):
    truth = picture(256, 256) * 4.0
    frame = truth.reshape(64, 4, 64, 4, 3).mean(axis=(1, 3)).astype(dtype)
    usual = upscaled_pixels(engine, write(source, frame))
    frame[2, 2] = extreme
    result = upscaled_pixels(engine, write(source, frame))
    assert result[8:12, 8:12] == pytest.approx(extreme, rel=0.01)
    result[8:12, 8:12] = usual[8:12, 8:12]
    assert psnr(result, truth) > psnr(usual, truth) - 0.1


def test_fill_that_nobody_declared_does_not_flatten_the_ground(engine, source):
    frame = FRAME.astype(np.float32) / 50
    frame[:, :12] = -9999
    result = upscaled_pixels(engine, write(source, frame))
    assert psnr(50 * result[:, 90:], engine(FRAME)[:, 90:]) > 33


def test_values_beyond_a_given_range_are_interpolated_and_not_clipped(engine, source):
    ramp = np.tile(np.arange(100, 4100, 100, dtype=np.uint16), (8, 1))[..., None]
    result = upscaled_pixels(engine, write(source, ramp), value_range=(0, 1000))
    assert np.diff(result[16, 80:150, 0].astype(int)) == pytest.approx(25, abs=4)


@pytest.mark.parametrize("count", [1, 2, 4, 13])
def test_every_band_is_upscaled_in_order(engine, source, count):
    frame = picture(16, 16, count).astype(np.uint16) * 9
    assert np.array_equal(upscaled_pixels(engine, write(source, frame)), engine(frame))


def test_bands_are_chosen_by_name_or_by_number(engine, source):
    frame = picture(16, 16, 4).astype(np.uint16) * 9
    with rasterio.open(write(source, frame), "r+") as file:
        file.descriptions = ["B02", "B03", "B04", "B08"]
    red_first = [2, 1, 0, 3]
    assert np.array_equal(
        upscaled_pixels(engine, source)[..., red_first], engine(frame[..., red_first])
    )
    with upscaled(engine, source, bands=(4, 3, 2)) as result:
        assert result.descriptions == ("B08", "B04", "B03")
        assert np.array_equal(pixels(result), engine(frame[..., [3, 2, 1]]))
        assert result.colorinterp[0] == ColorInterp.red
    as_asked = upscaled_pixels(engine, source, "out.png", bands=(1, 2, 3))
    assert np.array_equal(as_asked, engine(frame[..., :3]))


def test_near_infrared_tagged_as_alpha_is_a_band_like_any_other(engine, source):
    frame = picture(16, 16, 4)
    frame[:4, :4, 3] = 0
    with upscaled(engine, write(source, frame)) as result:
        assert np.array_equal(pixels(result), engine(frame))
        assert (result.colorinterp[3], result.read_masks().min()) == (ColorInterp.undefined, 255)


def with_nodata(path, value=0, dtype="uint8", declared=True):
    frame = np.where(GROUND[..., None], FRAME, np.array(value)).astype(dtype)
    write(path, frame, nodata=value if declared else None)


def with_alpha(path):
    write(path, np.dstack([FRAME * GROUND[..., None], GROUND * np.uint8(255)]))


def with_mask(path, internal):
    write(path, FRAME * GROUND[..., None])
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal), rasterio.open(path, "r+") as file:
        file.write_mask(GROUND)


@pytest.mark.parametrize(
    "make",
    [
        with_nodata,
        lambda path: with_nodata(path, 255),
        lambda path: with_nodata(path, -9999, "int16"),
        lambda path: with_nodata(path, -3.4e38, "float32"),
        lambda path: with_nodata(path, np.nan, "float32"),
        lambda path: with_nodata(path, np.nan, "float32", declared=False),
        with_alpha,
        lambda path: with_mask(path, internal=True),
        lambda path: with_mask(path, internal=False),
    ],
)
def test_a_gap_keeps_its_footprint_and_leaves_no_rim(engine, source, make):
    make(source)
    with rasterio.open(source) as before, upscaled(engine, source) as after:
        assert np.array_equal(after.read_masks(), by_four(before.read_masks()))
        assert (str(after.nodata), after.mask_flag_enums) == (
            str(before.nodata),
            before.mask_flag_enums,
        )
        result, ground = pixels(after), by_four(GROUND)
        assert np.array_equal(result[~ground][0], pixels(before)[0, 0], equal_nan=True)
    rim = ground & ~by_four(np.hypot(*(np.indices((40, 48)) - 20)) < 16)
    truth = engine(FRAME)[rim].astype(float)
    errors, unfilled = result[rim][:, :3] - truth, engine(FRAME * GROUND[..., None])[rim] - truth
    assert np.abs(errors.mean(axis=0)).max() < 1.5
    assert errors.std() < 0.6 * unfilled.std()


def test_each_band_keeps_its_own_gaps_and_no_valid_pixel_becomes_one(engine, source):
    frame = np.where(FRAME > 128, 255, 1).astype(np.uint8)
    frame[5, 5, 1] = 0
    assert np.count_nonzero(engine(frame) == 0) > 100
    assert np.count_nonzero(upscaled_pixels(engine, write(source, frame, nodata=0)) == 0) == 16


def test_empty_tiles_are_skipped_and_the_rest_unchanged(source, inferred):
    engine, frame = Engine("tiny", backend="cpu", precision="fp32", tile=96), picture(200, 256)
    full = upscaled_pixels(engine, write(source, frame, nodata=0))
    work = sum(inferred)
    frame[:, 128:] = 0
    half = upscaled_pixels(engine, write(source, frame, nodata=0))
    assert sum(inferred) - work < 0.6 * work
    assert largest_difference(half[:, :470], full[:, :470]) <= 1
    inferred.clear()
    assert not upscaled_pixels(engine, write(source, 0 * frame, nodata=0)).any()
    assert not inferred
