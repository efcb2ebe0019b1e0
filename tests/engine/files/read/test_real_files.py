"""Files as users have them, from RS_TEST_DATA's formats folder."""

import numpy as np
import pytest
import rasterio
from PIL import ExifTags, Image

from support.rasters import by_four

RASTERS = [
    *("201404_13SED190110_201404_0x1500m_CL_1_extmask.tif", "Miriam.A2012270.2050.2km.jpg"),
    *("RGB.byte.tif", "RGBA.uint16.tif", "basn0g16.png", "basn2c16.png", "basn6a16.png"),
    *("cog_gcps.tif", "cog_nodata_nan.tif", "cog_rgba.tif", "cog_scale.tif", "cogeo.tif"),
    *("float_raster_with_nodata.tif", "naip_nir_tagged_alpha.tif", "rotated.tif"),
    *("s2_bgrn_uint16.tif", "santa_monica_2020_0.tif"),
]


@pytest.mark.slow
@pytest.mark.parametrize("name", RASTERS)
def test_a_raster_keeps_its_place_footprint_and_values(engine, real_data, tmp_path, name):
    source = real_data / "formats" / name
    with rasterio.open(source) as before:
        width, height = min(before.width, 320), min(before.height, 320)
        engine.process(source, tmp_path / name, window=(0, 0, width, height))
        with rasterio.open(tmp_path / name) as after:
            for fact in ("crs", "dtypes", "nodata", "descriptions", "scales", "offsets"):
                assert getattr(after, fact) == getattr(before, fact)
            if not before.transform.is_identity:
                corner = before.xy(height, width, offset="ul")
                assert after.xy(*after.shape, offset="ul") == pytest.approx(corner, rel=1e-12)
            assert [4 * p.col for p in before.gcps[0]] == pytest.approx(
                [p.col for p in after.gcps[0]]
            )
            small = np.ma.masked_invalid(before.read(window=((0, height), (0, width)), masked=True))
            large = np.ma.masked_invalid(after.read(masked=True))
    gaps, expected = np.ma.getmaskarray(large), by_four(np.ma.getmaskarray(small))
    if name == "basn6a16.png":  # its soft alpha fades out within its empty border
        gaps, expected = gaps[:, 4:-4, 4:-4], expected[:, 4:-4, 4:-4]
    assert np.array_equal(gaps, expected)
    means = large.astype(float).reshape(-1, height, 4, width, 4).mean(axis=(2, 4))
    assert np.abs(means - small).mean() <= 0.15 * small.std()
    assert abs(means.mean() - small.mean()) <= 0.04 * small.std()


def test_classes_are_repeated(engine, real_data, tmp_path):
    source = real_data / "formats/cog_cmap.tif"
    engine.process(source, tmp_path / "out.tif", window=(3000, 4000, 200, 200))
    with rasterio.open(source) as before, rasterio.open(tmp_path / "out.tif") as after:
        assert after.colormap(1) == before.colormap(1)
        assert np.array_equal(
            after.read(), by_four(before.read(window=((4000, 4200), (3000, 3200))))
        )


@pytest.mark.parametrize("name", ["DJI_0025.JPG", "Landscape_6.jpg"])
def test_a_photo_keeps_its_metadata(engine, real_data, tmp_path, name):
    engine.process(real_data / "formats" / name, tmp_path / name, window=(0, 0, 90, 60))
    before, after = Image.open(real_data / "formats" / name), Image.open(tmp_path / name)
    assert dict(after.getexif()) == dict(before.getexif())
    assert after.getexif().get_ifd(ExifTags.IFD.GPSInfo) == before.getexif().get_ifd(
        ExifTags.IFD.GPSInfo
    )
    assert after.info.get("xmp") == before.info.get("xmp")
    assert b"\xff\xd8\xff" not in after.info["exif"], "the thumbnail shows what was cut away"
