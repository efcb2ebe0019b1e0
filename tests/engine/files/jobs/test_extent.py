"""Bounds, polygons, other pixel sizes and kept means."""

import json

import numpy as np
import pytest
import rasterio
from rasterio import Affine, warp
from rasterio.features import geometry_mask

from rs_engine import Engine, InputError
from rs_engine.files.jobs import blocks
from rs_engine.pictures.means import keep_means
from support.commands import run
from support.graphs import largest_difference, picture
from support.rasters import pixels, upscaled, upscaled_pixels, write

FRAME = picture(60, 150)
BOX = (500_010.2, 3_999_980, 500_030, 3_999_995)


def test_bounds_are_a_window_in_any_crs(engine, source):
    expected = upscaled_pixels(engine, write(source, FRAME), window=(20, 10, 40, 30))
    with upscaled(engine, source, bounds=BOX) as result:
        assert result.bounds == (500_010, *BOX[1:])
        assert np.array_equal(pixels(result), expected)
    degrees = warp.transform_bounds("EPSG:32633", "EPSG:4326", *BOX)
    with upscaled(engine, source, bounds=degrees, bounds_crs="EPSG:4326") as result:
        assert result.bounds == pytest.approx(BOX, abs=0.51)
    with upscaled(engine, source, bounds=(0, 0, 500_002, 1e7)) as result:
        assert result.shape == (240, 16)


@pytest.mark.parametrize("gaps", ["none", "nodata", "alpha"])
def test_a_clip_masks_what_lies_outside_its_polygons(engine, source, monkeypatch, inferred, gaps):
    monkeypatch.setattr(blocks, "_BLOCK_SIDES", (64, 64))
    squares = [
        [[(500_000.1 + x + dx, 3_999_998.9 - dy) for dx, dy in ((0, 0), (9, 0), (2, 20), (0, 0))]]
        for x in (3, 100)
    ]
    shape = {"type": "MultiPolygon", "coordinates": squares}
    area = {"type": "Feature", "geometry": warp.transform_geom("EPSG:32633", "EPSG:4326", shape)}
    source.with_name("a.geojson").write_text(json.dumps(area))
    frame = picture(50, 230).clip(1)
    frame = np.dstack([frame, np.full((50, 230), 255, np.uint8)]) if gaps == "alpha" else frame
    write(source, frame, nodata=0 if gaps == "nodata" else None)
    with upscaled(engine, source, clip=source.with_name("a.geojson")) as result:
        assert result.bounds == (500_003, 3_999_978.5, 500_109.5, 3_999_999)
        inside = geometry_mask([shape], result.shape, result.transform, invert=True)
        assert np.count_nonzero((result.dataset_mask() > 0) != inside) <= 2
        found, shown, work = pixels(result), result.dataset_mask() > 0, len(inferred)
    assert work <= 3  # of four blocks
    whole = upscaled_pixels(engine, source, window=(6, 2, 213, 41))
    assert largest_difference(found[shown], whole[shown]) <= 1
    assert not found[~shown].any()


@pytest.mark.parametrize(("up", "down"), [(3, 1), (5, 2)])
def test_any_scale_is_the_mean_over_each_pixel_with_no_seams(engine, source, monkeypatch, up, down):
    monkeypatch.setattr(blocks, "_BLOCK_SIDES", (64, 64))
    fine = engine(FRAME).repeat(up, 0).repeat(up, 1)
    expected = fine.reshape(60 * up // down, 4 * down, -1, 4 * down, 3).mean((1, 3))
    for asked in ({"output_scale": up / down}, {"resolution": 0.5 * down / up}):
        with upscaled(engine, write(source, FRAME), **asked) as result:
            assert result.bounds == pytest.approx(
                (500_000, 3_999_970, 500_075, 4_000_000), abs=1e-6
            )
            assert largest_difference(pixels(result), expected) <= 1


def test_a_resolution_starts_at_the_areas_corner_and_keeps_gaps_and_flags(engine, source):
    frame = np.dstack([np.tile(100 + 10 * np.arange(150), (60, 1)), FRAME[..., 0] // 64 + 1])
    frame[:20] = 0
    place = {"crs": "EPSG:32633", "transform": Affine(0.5, 0, 500_000, 0, -0.4, 4_000_000)}
    write(source, frame.astype(np.uint16), nodata=0, **place)
    with upscaled(engine, source, bounds=BOX, resolution=0.15, class_bands=[2]) as result:
        assert result.transform.almost_equals(Affine(0.15, 0, BOX[0], 0, -0.15, BOX[3]), 1e-7)
        ramp, flags = result.read()
    assert (ramp.shape, ramp[:20].any(), ramp[20:].all()) == ((100, 132), False, True)
    columns = 20.4 + 0.3 * (np.arange(132) + 0.5)
    assert np.abs(ramp[40:] - (95 + 10 * columns)).mean() < 2
    assert np.array_equal(flags[-1], frame[49, columns.astype(int), 1])


@pytest.mark.parametrize("scale", [1, 3, 4, 16])
@pytest.mark.parametrize(
    ("dtype", "nodata"), [("u1", None), ("u1", 0), ("i1", 5), ("u2", 65535), ("u4", None)]
)
def test_sums_are_exact_however_far_off_they_were(dtype, nodata, scale):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    large = random.integers(limits.min, limits.max, (9 * scale, 7 * scale, 3), dtype, endpoint=True)
    small = random.choice(np.array([limits.min, 1, 4, 6, 99, limits.max], dtype), (9, 7, 3))
    small[small == nodata] = 9
    keep_means(large, small, nodata)
    assert np.array_equal(large.reshape(9, scale, 7, scale, 3).mean((1, 3)), small)
    assert not np.any(large == nodata)


@pytest.mark.parametrize("scale", [4, 3])
@pytest.mark.parametrize(("dtype", "nodata"), [("uint16", 0), ("int16", 0), ("float32", np.nan)])
def test_each_input_pixel_is_the_mean_of_its_own(
    engine, source, small_blocks, dtype, nodata, scale
):
    most = 32767 if dtype == "int16" else 65535
    frame = ((FRAME - 100.0) * 700).clip(-most if dtype == "int16" else 1, most).astype(dtype)
    frame[frame == 0], frame[9:20, 30:50], frame[30:33, 9:30] = 1, nodata, most - 1
    options = {"keep_means": True, "output_scale": scale}
    with upscaled(engine, write(source, frame, nodata=nodata), **options) as result:
        squares = pixels(result).reshape(60, scale, 150, scale, 3)
        assert np.count_nonzero(result.read_masks() == 0) == 11 * 20 * 3 * scale**2
    slack = 0.01 if dtype == "float32" else 0
    np.testing.assert_allclose(squares.mean((1, 3), float), frame, rtol=0, atol=slack + 1e-9)
    assert np.nanmean(squares.std((1, 3))) > 1000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bounds": (14, 36, 15, 37)}, "lies outside.*--bounds-crs"),
        ({"bounds": (5, 0, 1, 9)}, "west, south, east and north"),
        ({"resolution": 0.1}, "from 0.125 to 0.5"),
        ({"output_scale": 5}, "from 1 to 4"),
        ({"output_scale": 2.5, "keep_means": True}, "whole scale"),
        ({"nodata": -1}, "never in it"),
    ],
)
def test_what_cannot_be_had_is_refused(engine, source, options, cause):
    with pytest.raises(InputError, match=cause):
        engine.process(write(source, FRAME), source.with_name("out.tif"), **options)


@pytest.mark.slow
def test_the_command_takes_the_same_options(source):
    asked = ("--bounds", ",".join(map(str, BOX)), "--output-scale", 3, "--keep-means")
    options = (*asked, "--class-bands", 2, "--model", "tiny")
    result = run("rs-infer", write(source, FRAME), source.with_name("out.tif"), *options)
    assert "band 2 is taken for flags" in result.stderr
    with rasterio.open(source.with_name("out.tif")) as large:
        means = pixels(large).reshape(30, 3, 40, 3, 3).mean((1, 3))
    assert np.array_equal(means, FRAME[10:40, 20:60])


def test_a_cloud_mask_can_lie_on_a_grid_between_the_inputs_pixels(source):
    write(source, FRAME)
    with Engine("cloud_gan", backend="cpu") as clouds:
        whole = upscaled_pixels(clouds, source, probability=True)
        with upscaled(clouds, source, bounds=BOX, resolution=0.5, probability=True) as result:
            found, (column, row) = pixels(result), ~result.transform * (500_000, 4_000_000)
    top, left = round(-row), round(-column)
    assert np.abs(found - whole[top:, left:][: len(found), : found.shape[1]]).max() < 0.02
