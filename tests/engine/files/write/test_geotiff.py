"""The layout of what is written: codecs, overviews, COG and BigTIFF."""

import io
import struct
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.env import get_gdal_config

from rs_engine.files.write import geotiff, tiff_pages
from rs_engine.files.write.contract import Picture
from rs_engine.files.write.overviews import halved
from rs_engine.files.write.tile_codecs import encode_tiles
from rs_engine.pictures.metrics import psnr
from support.graphs import largest_difference, picture
from support.rasters import by_four, pixels, upscaled, upscaled_pixels, write

FRAME = picture(140, 290).clip(1)
GROUND = np.tri(140, 290, 70, dtype=bool)


@pytest.mark.parametrize("codec", [None, "zstd", "lzw", "none"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_the_lossless_codecs(engine, source, codec, dtype):
    frame = FRAME[:70, :9].astype(dtype)
    with upscaled(engine, write(source, frame), compress=codec) as result:
        assert result.profile.get("compress", "none") == (codec or "deflate")
        assert (result.block_shapes[0], result.overviews(1)) == ((256, 256), [])
        assert np.array_equal(pixels(result), engine(frame))


def test_jpeg_keeps_the_footprint_in_a_mask(engine, source, small_blocks):
    exact = upscaled_pixels(engine, write(source, FRAME * GROUND[..., None], nodata=0))
    with upscaled(engine, source, compress="jpeg", cog=True) as result:
        assert np.array_equal(result.dataset_mask() > 0, by_four(GROUND))
        assert (result.nodata, result.overviews(1)) == (None, [2, 4])
        assert psnr(pixels(result), exact) > 38
    with rasterio.open(source.with_name("out.tif"), overview_level=1) as coarse:
        assert psnr(pixels(coarse)[:, :64], FRAME[:, :64]) > 23


@pytest.mark.parametrize("bands", [1, 3])
def test_each_jpeg_tile_is_what_it_would_be_alone(bands):
    row = picture(200, 9 * 256 + 40, bands)  # the restart markers count to eight
    padded = np.pad(row, [(0, 56), (0, 216), (0, 0)], "edge")
    for tile, part in zip(encode_tiles(row, "jpeg"), np.split(padded, 10, 1), strict=True):
        alone = io.BytesIO()
        Image.fromarray(part.squeeze()).save(alone, "JPEG", quality=92)
        assert np.array_equal(Image.open(io.BytesIO(tile)), Image.open(alone))


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"])
def test_halving_is_the_rounded_mean_up_to_the_types_limits(dtype):
    is_float = dtype[0] == "f"
    limits = (np.finfo if is_float else np.iinfo)(dtype)
    values = np.array([limits.max, limits.max - 1, 0, 1, 2, 3, 7, limits.min], dtype)
    large = np.random.default_rng(0).choice(values[: 7 if is_float else 8], (64, 90, 3))
    means = (large / np.float64(4)).reshape(32, 2, 45, 2, 3).sum((1, 3))
    half = halved(Picture(large, None), SimpleNamespace(nodata=None, classes=[])).pixels
    expected = means if is_float else np.floor(means + 0.5)
    np.testing.assert_allclose(half, expected, rtol=1e-6 * is_float)


@pytest.mark.parametrize("pixels_are", ["Area", "Point"])
def test_files_that_share_their_tags_keep_their_own_place_and_record(engine, tmp_path, pixels_are):
    (tmp_path / "in").mkdir()
    places = [("EPSG:32633", 5e5), ("EPSG:32633", 4e5 + 0.1), ("EPSG:32634", 4e5)]
    for i, (crs, x) in enumerate(places):
        place = {"crs": crs, "transform": rasterio.Affine(2, 0, x, 0, -2, 4e6 - i)}
        with rasterio.open(write(tmp_path / f"in/{i}.tif", FRAME[:8, :8], **place), "r+") as file:
            file.update_tags(AREA_OR_POINT=pixels_are)
    engine.process(tmp_path / "in", tmp_path / "out")
    records = set()
    for i in range(3):
        with (
            rasterio.open(tmp_path / f"in/{i}.tif") as given,
            rasterio.open(tmp_path / f"out/{i}.tif") as made,
        ):
            assert (made.crs, made.bounds) == (given.crs, given.bounds)
            records.add(made.tags()["RS_ENGINE"])
    assert len(records) == 3


@pytest.mark.parametrize("gaps", ["nodata", "mask", "alpha"])
def test_overviews_average_the_ground_alone(engine, source, small_blocks, monkeypatch, gaps):
    monkeypatch.setattr(geotiff, "_LARGE", 1000)
    monkeypatch.setattr(geotiff, "_SMALLEST_OVERVIEW", 150)
    frame = FRAME * GROUND[..., None]
    frame = np.dstack([frame, GROUND * np.uint8(255)]) if gaps == "alpha" else frame
    with rasterio.open(write(source, frame, nodata=0 if gaps == "nodata" else None), "r+") as file:
        if gaps == "mask":
            file.write_mask(GROUND)
    with upscaled(engine, source) as result:
        assert result.overviews(1) == [2, 4, 8]
        full = pixels(result, indexes=[1, 2, 3], masked=True)
    for level, factor in enumerate((2, 4, 8)):
        expected = full.reshape(560 // factor, factor, 1160 // factor, factor, 3).mean(axis=(1, 3))
        with rasterio.open(source.with_name("out.tif"), overview_level=level) as overview:
            found = pixels(overview, indexes=[1, 2, 3], masked=True)
        assert np.array_equal(found.mask, expected.mask)
        assert largest_difference(found, expected) <= 2


def test_coarse_overviews_are_made_in_a_small_cache(engine, source, small_blocks, monkeypatch):
    sizes, footprint = [], geotiff.GeoTiff._footprint

    def noting(*given):
        sizes.append(get_gdal_config("GDAL_CACHEMAX"))
        return footprint(*given)

    monkeypatch.setattr(geotiff.GeoTiff, "_footprint", noting)
    monkeypatch.setattr(geotiff, "_SMALLEST_OVERVIEW", 150)
    upscaled_pixels(engine, write(source, FRAME), cog=True)
    assert 0 < max(sizes) < 128 << 20


@pytest.mark.parametrize("big", [False, True])
def test_the_cloud_optimised_layout(engine, source, small_blocks, monkeypatch, big):
    with rasterio.open(write(source, FRAME), "r+") as file:
        file.write_mask(GROUND)
    expected = upscaled_pixels(engine, source)
    monkeypatch.setattr(tiff_pages, "_LARGEST_CLASSIC", 0 if big else 2**32)
    with upscaled(engine, source, cog=True) as result:
        assert result.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert np.array_equal(pixels(result), expected)
        assert np.array_equal(result.dataset_mask() > 0, by_four(GROUND))

        def item(name, level=None):
            return int(result.get_tag_item(name, "TIFF", bidx=1, ovr=level))

        places = [item("IFD_OFFSET", level) for level in (None, 0, 1)]
        places += [item("BLOCK_OFFSET_0_0", level) for level in (1, 0)]
        places += [item(f"BLOCK_OFFSET_{x}_{y}") for y in range(3) for x in range(5)]
        size = item("BLOCK_SIZE_4_2")
    data = source.with_name("out.tif").read_bytes()
    assert places == sorted(places)
    assert data[2] == (43 if big else 42)
    assert struct.unpack_from("<L", data, places[-1] - 4) == (size,)
    assert np.array_equal(Image.open(source.with_name("out.tif")), expected)
