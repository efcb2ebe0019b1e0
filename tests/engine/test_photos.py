import struct
import zlib

import numpy as np
import pytest
import rasterio
from PIL import ExifTags, Image, ImageCms
from PIL.ImageOps import exif_transpose

from rs_engine import InputError, OutputError
from rs_engine.metrics import psnr
from support.graphs import picture

Tag, IFD = ExifTags.Base, ExifTags.IFD
FRAME = picture(12, 16)
XMP = (
    '<x drone-dji:CalibratedFocalLength="{}" drone-dji:RelativeAltitude="+50.10" '
    'drone-dji:DewarpData="2020-01-02;{},-0.26,0.11">'
    "<drone-dji:CalibratedOpticalCenterX>{}</drone-dji:CalibratedOpticalCenterX></x>"
)


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".TIFF", ".JPG", ".webp"])
def test_each_format_in_and_out(engine, tmp_path, suffix):
    source, target = tmp_path / f"航拍 1{suffix}", tmp_path / "new" / f"out{suffix}"
    Image.fromarray(FRAME).save(source)
    engine.process(source, target)
    lossy = suffix in (".JPG", ".webp")
    closeness = psnr(np.asarray(Image.open(target)), engine(np.asarray(Image.open(source))))
    assert closeness > (35 if lossy else 999)


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA"])
def test_grey_and_opaque_alpha_keep_their_mode(engine, tmp_path, mode):
    Image.fromarray(FRAME).convert(mode).save(tmp_path / "in.png")
    engine.process(tmp_path / "in.png", tmp_path / "out.png")
    result = Image.open(tmp_path / "out.png")
    assert (result.mode, result.size) == (mode, (64, 48))
    assert result.convert("RGBA").getextrema()[3] == (255, 255)


@pytest.mark.parametrize(
    "suffixes", [(".jpg", ".jpg"), (".jpg", ".png"), (".jpg", ".tif"), (".png", ".webp")]
)
def test_camera_metadata_is_kept_and_rescaled(engine, tmp_path, suffixes):
    source, target = tmp_path / f"in{suffixes[0]}", tmp_path / f"out{suffixes[1]}"
    exif, profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif[Tag.Make] = "DJI"
    exif[IFD.Exif] = {
        Tag.FocalLength: 8.8,
        Tag.FocalPlaneXResolution: 415.5,
        Tag.ExifImageWidth: 16,
    }
    exif[IFD.GPSInfo] = {1: "N", 2: (46.0, 50.0, 33.25)}
    xmp = XMP.format("3666.5", "3678.5,3671.5,10.1,-27.25", "8.0").encode()
    Image.fromarray(FRAME).save(source, exif=exif, icc_profile=profile, xmp=xmp)

    engine.process(source, target)
    result = Image.open(target)
    camera = result.getexif().get_ifd(IFD.Exif)
    assert result.getexif()[Tag.Make] == "DJI"
    assert result.getexif().get_ifd(IFD.GPSInfo)[2] == (46, 50, 33.25)
    assert (camera[Tag.FocalPlaneXResolution], camera[Tag.ExifImageWidth]) == (1662, 64)
    assert float(camera[Tag.FocalLength]) == 8.8
    assert result.info["icc_profile"] == profile
    if source.suffix == ".jpg":
        assert result.info["xmp"].decode() == XMP.format(
            "14666.0", "14714.0,14686.0,40.4,-109.00", "32.0"
        )


@pytest.mark.parametrize("suffixes", [(".jpg", ".jpg"), (".jpg", ".tif"), (".tif", ".png")])
def test_a_turned_photo_displays_the_same_way_up(engine, tmp_path, suffixes):
    source, target = tmp_path / f"in{suffixes[0]}", tmp_path / f"out{suffixes[1]}"
    exif = Image.Exif()
    exif[Tag.Orientation] = 6
    Image.fromarray(FRAME).save(source, exif=exif, compression="tiff_lzw")
    engine.process(source, target)
    with source.open("rb") as first, target.open("rb") as second:
        before, after = (exif_transpose(Image.open(file)) for file in (first, second))
    assert (before.size, after.size) == ((12, 16), (48, 64))
    assert psnr(np.asarray(after.reduce(4)), np.asarray(before)) > 25


def deep_colour(path):
    with rasterio.open(path, "w", width=4, height=4, count=3, dtype="uint16") as file:
        file.write(np.full((3, 4, 4), 4000, np.uint16))


def truncated(path):
    Image.fromarray(FRAME).save(path)
    path.write_bytes(path.read_bytes()[:-100])


def absurd(path):
    Image.fromarray(FRAME).save(path)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", 10**4, 10**4)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)


def animated(path):
    Image.fromarray(FRAME).save(path, save_all=True, append_images=[Image.fromarray(~FRAME)])


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (deep_colour, "more than 8 bits"),
        (lambda path: Image.fromarray(FRAME).quantize().save(path), "palette"),
        (lambda path: Image.fromarray(picture(8, 8, bands=4)).save(path), "transparent"),
        (lambda path: Image.new("RGB", (4, 4)).save(path, transparency=(0, 0, 0)), "transparent"),
        (lambda path: path.write_text("not an image"), "not an image"),
        (truncated, "truncated"),
        (absurd, "limit"),
        (animated, "several frames"),
    ],
)
def test_what_cannot_be_done_rightly_is_refused(engine, tmp_path, write, cause):
    write(tmp_path / "in.png")
    with pytest.raises(InputError, match=cause):
        engine.process(tmp_path / "in.png", tmp_path / "out.png")
    assert [path.name for path in tmp_path.iterdir()] == ["in.png"]


@pytest.mark.parametrize(
    ("name", "cause"), [("out.webp", "cannot hold"), ("out.xyz", "must end in")]
)
def test_an_unfit_output_format_is_refused(engine, tmp_path, name, cause):
    Image.new("RGB", (5000, 1)).save(tmp_path / "in.png")
    with pytest.raises(OutputError, match=cause):
        engine.process(tmp_path / "in.png", tmp_path / name)
