"""The layout of what is written: codecs, overviews, COG and BigTIFF."""

import struct

import numpy as np
import pytest
import rasterio
from PIL import Image

from rs_engine.files.write import geotiff, tiff_pages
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
