"""Scenes of many files, and formats that GDAL alone does not open."""

import numpy as np
import pytest
import rasterio
from PIL import ExifTags, Image

from rs_engine import InputError
from rs_engine.files.read import decoded
from rs_engine.pictures.metrics import psnr
from support.graphs import picture
from support.rasters import by_four, files_in, pixels, upscaled, write
from support.sentinel import write_product

FRAME = picture(24, 24, 4).astype(np.uint16) * 20


@pytest.mark.parametrize(("mission", "first"), [("LC09", 2), ("LT05", 1)])
def test_a_landsat_folder_is_one_scene(engine, tmp_path, mission, first):
    scene, flags = f"{mission}_L2SP_190026_20240601_20240603_02_T1", FRAME[..., :1] // 999 + 21824
    (folder := tmp_path / "in" / scene).mkdir(parents=True)
    for i in range(4):
        write(folder / f"{scene}_SR_B{first + i}.TIF", FRAME[..., i : i + 1], nodata=0)
    write(folder / f"{scene}_QA_PIXEL.TIF", flags, nodata=1)
    with upscaled(engine, folder) as result:
        assert result.descriptions[::4] == (f"SR_B{first}", "QA_PIXEL")
        assert (result.res, result.scales[0], result.offsets[0]) == ((0.125, 0.125), 2.75e-5, -0.2)
        assert np.array_equal(pixels(result)[..., [2, 1, 0, 3]], engine(FRAME[..., [2, 1, 0, 3]]))
        assert np.array_equal(result.read(5), by_four(flags[..., 0]))
    engine.process(folder.parent, tmp_path / "out")
    assert files_in(tmp_path / "out") == ["out.tif", f"{scene}.tif"][::-1]
    assert len(engine.process(folder, tmp_path / "each").written) == 5


def test_sentinel_2s_20_m_bands_join_its_10_m_ones(engine, tmp_path):
    frame = FRAME.copy()
    frame[..., 0] = 3000 + 10 * np.arange(24)
    frame[:, :6] = 0
    product = write_product(tmp_path, frame)
    with upscaled(engine, product, bands="all") as result:
        names = [name.split(",")[0] for name in result.descriptions]
        assert (names[:5], result.res) == (["B4", "B3", "B2", "B8", "B5"], (2.5, 2.5))
        coarse = result.read(5)
    assert np.array_equal(coarse != 0, by_four(frame[..., 0] != 0))
    errors = np.abs(coarse[:, 24:] - (2991.25 + 2.5 * np.arange(24, 96)))
    assert errors.mean() < 4
    assert errors.max() < 40, "the gap darkens the ground beside it"
    with upscaled(engine, product, bands=["B05", "red"]) as result:
        assert [name[:2] for name in result.descriptions] == ["B5", "B4"]


@pytest.mark.parametrize("full_range", [False, True])
def test_an_avif_of_ten_bits_keeps_them(engine, tmp_path, full_range):
    av = pytest.importorskip("av")
    luma, path = np.arange(64 * 64, dtype="<u2").reshape(64, 64) // 16 + 400, tmp_path / "in.avif"
    with av.open(path, "w", "avif") as file:
        track = file.add_stream("libsvtav1", 1, {"crf": "1"}, width=64, height=64)
        track.codec_context.pix_fmt, track.codec_context.color_range = "yuv420p10le", 1 + full_range
        frame = av.VideoFrame(64, 64, "yuv420p10le")
        for plane, values in zip(
            frame.planes, (luma, *[np.full((32, 32), 512, "<u2")] * 2), strict=True
        ):
            plane.update(values)
        file.mux([*track.encode(frame), *track.encode()])
    engine.process(path, tmp_path / "out.tif", output_scale=1, keep_means=True)
    with rasterio.open(tmp_path / "out.tif") as result:
        green = result.read(2)
    expected = luma / 1023 if full_range else (luma - 64) / 876
    assert len(np.unique(green)) > 200  # 8 bits would leave a quarter of the 256
    assert np.abs(green / 65535 - expected).mean() < 1 / 255


def test_an_avif_is_upscaled_with_its_exif(engine, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "DJI"
    Image.fromarray(picture(16, 16)).save(tmp_path / "in.avif", exif=exif)
    engine.process(tmp_path / "in.avif", tmp_path / "out.png")
    result = Image.open(tmp_path / "out.png")
    assert np.array_equal(result, engine(np.asarray(Image.open(tmp_path / "in.avif"))))
    assert result.getexif()[ExifTags.Base.Make] == "DJI"


def test_a_12_bit_jpeg_becomes_a_geotiff_in_a_folder(engine, tmp_path):
    (tmp_path / "in").mkdir()
    write(tmp_path / "in/a.jpg", FRAME[..., :1] // 2, crs=None, quality=99)
    (target,) = engine.process(tmp_path / "in", tmp_path / "out").written
    with rasterio.open(target) as result:
        assert psnr(pixels(result), engine(FRAME[..., :1] // 2), peak=4095) > 45


@pytest.mark.parametrize(
    ("name", "cause"), [("a.NEF", "develop it"), ("a.tif", "develop it"), ("a.heic", "pillow-heif")]
)
def test_what_needs_another_tool_says_which(engine, tmp_path, monkeypatch, name, cause):
    monkeypatch.setattr(decoded, "installed", lambda _: False)
    raw = {ExifTags.Base.DNGVersion: b"\1\4\0\0"}
    Image.fromarray(picture(8, 8)).save(tmp_path / name, "TIFF", tiffinfo=raw)
    with pytest.raises(InputError, match=cause):
        engine.process(tmp_path / name, tmp_path / "out.tif")
