import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms
from PIL.ImageOps import exif_transpose
from PIL.TiffImagePlugin import IFDRational

from rs_engine import InputError, OutputError
from rs_engine.files.jobs import blocks
from rs_engine.pictures.metrics import psnr
from rs_engine.pictures.resample import bicubic
from support.graphs import picture
from support.rasters import by_four, files_in, upscaled_pixels, write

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
        Tag.FocalPlaneXResolution: IFDRational(831, 2),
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
        assert result.info["xmp"].decode() == XMP.format("14666", "14714,14686,40.4,-109", "32")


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


def test_exif_changes_only_where_it_counts_pixels(engine, tmp_path):
    exif = Image.Exif()
    exif[IFD.Exif] = {
        Tag.MakerNote: b"offsets",
        Tag.ExifImageWidth: 16,
        Tag.SubjectLocation: (3, 5),
    }
    Image.fromarray(FRAME).save(tmp_path / "in.jpg", exif=exif, comment="flight 7")
    engine.process(tmp_path / "in.jpg", tmp_path / "out.jpg")
    before, after = (Image.open(tmp_path / name) for name in ("in.jpg", "out.jpg"))
    assert sum(a != b for a, b in zip(before.info["exif"], after.info["exif"], strict=True)) == 3
    assert after.getexif().get_ifd(IFD.Exif)[Tag.SubjectLocation] == (12, 20)
    assert after.info["comment"].startswith(b"flight 7\nRS_ENGINE: rs-engine, model tiny")


def test_a_window_moves_the_principal_point(doubler, tmp_path):
    Image.fromarray(FRAME).save(tmp_path / "in.jpg", xmp=XMP.format(10, "10,10,1,2", 9).encode())
    doubler.process(tmp_path / "in.jpg", tmp_path / "out.jpg", window=(6, 0, 10, 8))
    assert Image.open(tmp_path / "out.jpg").info["xmp"].decode() == XMP.format(20, "20,20,-4,8", 6)


def test_a_multispectral_cameras_deep_tiff(engine, tmp_path):
    exif = Image.Exif()
    exif[IFD.Exif], exif[IFD.GPSInfo] = {Tag.FocalPlaneXResolution: 266.5}, {1: "S"}
    xmp = (
        "<Camera:VignettingCenter><rdf:Seq><rdf:li>{}</rdf:li><rdf:li>{}</rdf:li></rdf:Seq>"
        "</Camera:VignettingCenter><Camera:VignettingPolynomial>\n<rdf:Seq>\n <rdf:li>{}</rdf:li>"
        "<rdf:li>{}</rdf:li></rdf:Seq></Camera:VignettingPolynomial><Camera:BandName>NIR 2</"
    )
    exif[Tag.XMLPacket] = xmp.format(8, 6.5, "-4e-06", 32).encode()
    Image.fromarray(FRAME[..., 0].astype(np.uint16) << 8).save(
        tmp_path / "in.tif", exif=exif.tobytes()
    )
    engine.process(tmp_path / "in.tif", tmp_path / "out.tif")
    result = Image.open(tmp_path / "out.tif")
    assert result.mode == "I;16"
    assert result.getexif().get_ifd(IFD.Exif)[Tag.FocalPlaneXResolution] == 1066
    assert result.getexif().get_ifd(IFD.GPSInfo)[1] == "S"
    assert result.info["xmp"].decode() == xmp.format(32, 26, "-1e-06", 2)


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_a_deep_png_stays_deep(engine, tmp_path, bands):
    frame = picture(12, 16, bands).clip(1).astype(np.uint16) * 251
    write(tmp_path / "in.png", frame, crs=None)
    result, colours = upscaled_pixels(engine, tmp_path / "in.png", "out.png"), 1 if bands < 3 else 3
    assert np.array_equal(result[..., :colours], engine(frame[..., :colours]))
    for alpha in range(colours, bands):
        smooth = bicubic(frame[..., alpha].astype(np.float32), 48, 64)
        assert np.array_equal(result[..., alpha], np.rint(smooth.clip(0, frame[..., alpha].max())))
    assert files_in(tmp_path) == ["in.png", "out.png"]


@pytest.mark.parametrize("kind", ["alpha", "colour key"])
def test_transparency_is_kept_and_never_dropped(engine, tmp_path, kind):
    frame, shown = FRAME.copy(), np.tri(12, 16, dtype=bool)
    frame[~shown] = 0
    if kind == "alpha":
        Image.fromarray(np.dstack([frame, shown * np.uint8(255)])).save(tmp_path / "in.png")
    else:
        Image.fromarray(frame).save(tmp_path / "in.png", transparency=(0, 0, 0))
    engine.process(tmp_path / "in.png", tmp_path / "out.png")
    assert np.array_equal(np.asarray(Image.open(tmp_path / "out.png"))[..., 3] > 0, by_four(shown))
    with pytest.raises(OutputError, match="transparency"):
        engine.process(tmp_path / "in.png", tmp_path / "out.jpg")


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp"])
def test_strips_join_into_the_file_that_one_would_give(engine, tmp_path, monkeypatch, suffix):
    Image.fromarray(picture(75, 21)).save(tmp_path / "in.png")
    engine.process(tmp_path / "in.png", tmp_path / f"one{suffix}")
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 21 * 16 * 48)
    engine.process(tmp_path / "in.png", tmp_path / f"five{suffix}")
    one, five = (np.asarray(Image.open(tmp_path / f"{n}{suffix}")) for n in ("one", "five"))
    assert psnr(one, five) > 55
    if suffix == ".png":  # Pillow does not test the checksum
        chunks, data = (tmp_path / "five.png").read_bytes().split(b"IDAT")[1:], b""
        data = b"".join(chunk[:-8] for chunk in chunks[:-1]) + chunks[-1][:-16]
        assert (len(chunks), len(zlib.decompress(data))) == (7, 300 * (1 + 84 * 3))


def truncated(path, kind="PNG"):
    Image.fromarray(picture(64, 64)).save(path, kind)
    path.write_bytes(path.read_bytes()[:-100])


def absurd(path):
    Image.fromarray(FRAME).save(path)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", 10**6, 10**6)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)


def animated(path):
    Image.fromarray(FRAME).save(path, save_all=True, append_images=[Image.fromarray(~FRAME)])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: Image.new("CMYK", (4, 4)).save(path, "JPEG"), "CMYK"),
        (lambda path: truncated(path, "JPEG"), "truncated"),
        (lambda path: path.write_text("not an image"), "not recognized"),
        (truncated, "truncated"),
        (absurd, "limit"),
        (animated, "several frames"),
    ],
)
def test_what_cannot_be_done_rightly_is_refused(engine, tmp_path, make, cause):
    make(tmp_path / "in.png")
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
