"""Each band is treated as what it is: a measurement, classes, a palette, alpha or a collar."""

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.enums import ColorInterp

from rs_engine import InputError
from rs_engine.pictures.metrics import psnr
from support.graphs import largest_difference, picture
from support.rasters import by_four, pixels, upscaled, upscaled_pixels, write

FRAME = picture(40, 48)
CLASSES = FRAME[..., :1] // 64 * 3 + 1
RADIUS = np.hypot(*(np.indices((40, 48)) - 20))


@pytest.mark.parametrize("count", [3, 4, 6])
def test_a_band_in_kelvin_spares_the_reflectance_beside_it(engine, source, count):
    gain, offset = np.full(count, 1e-3), np.zeros(count)
    gain[-1], offset[-1] = 0.05, 290
    frame = (picture(40, 48, count) * gain + offset).astype(np.float32)
    for result in (upscaled_pixels(engine, write(source, frame)), engine(frame)):
        means = result.reshape(40, 4, 48, 4, count).mean((1, 3))
        assert (np.abs((means - frame).mean((0, 1))) < 0.03 * frame.std((0, 1))).all()
        assert ((means - frame).std((0, 1)) < 0.3 * frame.std((0, 1))).all()


def test_a_bands_first_array_is_told_the_axis_order(engine):
    with pytest.raises(InputError, match=r"axis order is \(height, width, bands\)"):
        engine(np.zeros((4, 64, 64), np.uint16))


@pytest.mark.parametrize("name", ["X_QA_PIXEL.TIF", "T32_SCL_20m.tif", "HLS.Fmask.tif"])
def test_a_file_named_for_flags_is_repeated(engine, tmp_path, caplog, inferred, name):
    result = upscaled_pixels(engine, write(tmp_path / name, CLASSES, nodata=1), compress="jpeg")
    assert np.array_equal(result[..., 0], by_four(CLASSES[..., 0]))
    assert "repeated exactly" in caplog.text
    assert not inferred


def test_flags_in_a_stack_are_repeated_in_every_overview(engine, source, caplog, small_blocks):
    frame = np.dstack([picture(20, 600), picture(20, 600, 1) // 64 * 7])[..., [0, 3, 1, 2]]
    with rasterio.open(write(source, frame, photometric="minisblack"), "r+") as file:
        file.descriptions = ["red", "SCL", "green", "blue"]
    result = upscaled_pixels(engine, source, cog=True)
    assert np.array_equal(result[..., 1], by_four(frame[..., 1]))
    assert largest_difference(result[..., [0, 2, 3]], engine(frame[..., [0, 2, 3]])) <= 1
    assert "band 2 (SCL)" in caplog.text
    with rasterio.open(source.with_name("out.tif"), overview_level=2) as coarsest:
        assert np.array_equal(coarsest.read(2), frame[::2, ::2, 1])


def test_few_values_only_warn_and_an_option_decides(engine, tmp_path, caplog):
    plain, named = (write(tmp_path / name, CLASSES) for name in ("night.tif", "a_qa.tif"))
    assert np.array_equal(upscaled_pixels(engine, plain), engine(CLASSES))
    assert "only a few values" in caplog.text
    assert np.array_equal(upscaled_pixels(engine, named, class_bands="none"), engine(CLASSES))
    assert np.array_equal(upscaled_pixels(engine, plain, class_bands=[1])[::4, ::4], CLASSES)


def test_a_category_table_marks_classes_and_is_kept(engine, source):
    names = "<CategoryNames><Category>sea</Category><Category>r&amp;d</Category></CategoryNames>"
    write(source, CLASSES).with_name("in.tif.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1">{names}</PAMRasterBand></PAMDataset>'
    )
    assert np.array_equal(upscaled_pixels(engine, source)[..., 0], by_four(CLASSES[..., 0]))
    assert "<Category>r&amp;d</Category>" in source.with_name("out.tif.aux.xml").read_text()


@pytest.mark.parametrize("name", ["out.tif", "out.png", "out.vrt"])
def test_a_georeferenced_palette_is_repeated_with_its_colours(engine, source, name):
    colours = {i: (i, 255 - i, 9, 255) for i in range(256)}
    with rasterio.open(write(source, FRAME[..., :1]), "r+") as file:
        file.write_colormap(1, colours)
    with upscaled(engine, source, name) as result:
        assert np.array_equal(result.read(1), by_four(FRAME[..., 0]))
        assert result.colormap(1) == colours


@pytest.mark.parametrize("suffix", [".png", ".bmp"])
@pytest.mark.parametrize("colours", [32, 200])
def test_a_palette_is_a_label_mask_or_a_picture(engine, tmp_path, caplog, colours, suffix):
    indexed = Image.fromarray(FRAME).quantize(colours)
    indexed.save(tmp_path / f"in{suffix}")
    engine.process(tmp_path / f"in{suffix}", tmp_path / f"out{suffix}")
    result, shown = Image.open(tmp_path / f"out{suffix}"), np.asarray(indexed.convert("RGB"))
    if colours == 32:
        assert np.array_equal(result, by_four(indexed))
        assert np.array_equal(np.asarray(result.convert("RGB"))[::4, ::4], shown)
    else:
        assert np.array_equal(result, engine(shown))
    assert ("repeated exactly" if colours == 32 else "as a picture") in caplog.text


def test_a_grey_ramp_is_a_picture_whichever_end_is_white(engine, source):
    grey = CLASSES * 20
    Image.fromarray(grey[..., 0]).save(source.with_name("in.bmp"))
    assert np.array_equal(upscaled_pixels(engine, source.with_name("in.bmp")), engine(grey))
    write(source, 255 - grey, photometric="miniswhite")
    assert np.array_equal(upscaled_pixels(engine, source), engine(grey))


@pytest.mark.parametrize(("dtype", "value"), [("uint8", 0), ("uint8", 255), ("uint16", 0)])
def test_a_collar_comes_back_unchanged_and_tints_no_ground(
    engine, source, small_blocks, dtype, value
):
    ground = np.abs(np.indices((150, 150)) - 75).sum(0) < 90
    frame = picture(150, 150).clip(1, 254).astype(dtype)
    frame[~ground] = value
    as_a_gap = upscaled_pixels(engine, write(source, frame), nodata=value)
    with upscaled(engine, source) as result:
        assert result.nodata is None
        assert (pixels(result)[~by_four(ground)] == value).all()
        assert psnr(pixels(result), as_a_gap) > 55


def test_black_that_reaches_no_corner_is_ground(engine, source):
    frame = FRAME.copy()
    frame[15:30, 25:40] = 0
    assert np.array_equal(upscaled_pixels(engine, write(source, frame)), engine(frame))
    lake = engine(frame)[50:130, 90:170]
    frame[:, :5] = 0
    result = upscaled_pixels(engine, write(source, frame))
    assert largest_difference(result[50:130, 90:170], lake) <= 1


def test_an_empty_fourth_band_hides_nothing_and_stays_alpha(engine, source):
    with upscaled(engine, write(source, np.dstack([FRAME, 0 * FRAME[..., 0]]))) as result:
        assert np.array_equal(pixels(result)[..., :3], engine(FRAME))
        assert (result.read(4).max(), result.colorinterp[3]) == (0, ColorInterp.alpha)


@pytest.mark.parametrize("feather", [1, 10])
def test_soft_alpha_gets_a_smooth_outline(engine, source, feather):
    def alpha(radius):
        return np.rint(255 * ((17 - radius) / feather + 0.5 / feather).clip(0, 1)).astype(np.uint8)

    small = alpha(RADIUS)
    frame = np.dstack([np.where(small[..., None], np.uint8([200, 90, 40]), 0), small])
    with upscaled(engine, write(source, frame)) as result:
        assert result.colorinterp[3] == ColorInterp.alpha
        large = pixels(result)
    truth = alpha(np.hypot(*((np.indices((160, 192)) + 0.5) / 4 - 20.5)))
    assert psnr(large[..., 3], truth) > psnr(by_four(small), truth) + 3
    assert np.abs(large[large[..., 3] > 0][:, :3] - [200.0, 90, 40]).max() <= 4
