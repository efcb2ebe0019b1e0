"""What camera makers and other tools put in and beside their files."""

import hashlib
import re

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.crs import CRS

from rs_engine import InputError
from rs_engine.files.metadata import jpeg_segments as jpeg
from rs_engine.files.metadata.georeference import Grid
from rs_engine.files.metadata.xmp import xmp_on
from support.graphs import picture
from support.rasters import upscaled, write

FRAME = picture(12, 16)


def test_every_segment_is_kept_but_those_that_point_into_the_old_file(engine, tmp_path, caplog):
    kept = [jpeg.Segment(0xE0 + n, bytes([n, i]) * 99) for i, n in enumerate((3, 3, 4, 5, 13))]
    extra = b"".join(segment.coded() for segment in (*kept, jpeg.Segment(0xE2, b"MPF\0old")))
    Image.fromarray(FRAME).save(tmp_path / "in.jpg", extra=extra)
    engine.process(tmp_path / "in.jpg", tmp_path / "out.jpg")
    found = [
        each for each in Image.open(tmp_path / "out.jpg").applist if each[0][3:] not in ("", "0")
    ]
    assert found == [(f"APP{marker & 15}", content) for marker, content in kept]
    engine.process(tmp_path / "in.jpg", tmp_path / "out.tif")
    assert "cannot hold the segments APP3, APP4, APP5, APP13" in caplog.text


def test_extended_xmp_is_restated_and_still_named_by_its_digest(engine, tmp_path):
    more = b'<rdf:RDF><a d:CalibratedFocalLength="%d" b="' + b"x" * 70_000 + b'"/></rdf:RDF>'
    main = b'<rdf:RDF><a xmpNote:HasExtendedXMP="%s"/></rdf:RDF>'
    extra = b"".join(segment.coded() for segment in jpeg.extended_xmp_segments(more % 30))
    Image.fromarray(FRAME).save(
        tmp_path / "in.jpg", xmp=main % jpeg.digest_of(more % 30), extra=extra
    )
    for name in ("out.jpg", "out.png"):
        engine.process(tmp_path / "in.jpg", tmp_path / name)
    result, digest = Image.open(tmp_path / "out.jpg"), hashlib.md5(more % 120).hexdigest().upper()
    parts = [
        data for _, data in result.applist if data.startswith(jpeg.EXTENDED_XMP + digest.encode())
    ]
    assert b"".join(part[75:] for part in parts) == more % 120
    assert result.info["xmp"] == main % digest.encode()
    assert b'FocalLength="120"' in Image.open(tmp_path / "out.png").info["xmp"]


@pytest.mark.parametrize(
    ("tag", "before", "after"),
    [
        ("PerspectiveFocalLength", "1450.5", "5802"),
        ("PerspectiveFocalLength", "3.98", "3.98"),
        ('PerspectiveFocalLengthUnits="mm" c:PerspectiveFocalLength', "600", "600"),
        ("CalibratedHMatrix", "1,0,3.5,0,1,-2,1e-05,2e-05,1", "1,0,14,0,1,-8,2.5e-06,5e-06,1"),
        ("DewarpHMatrix", "2,0,1,0,2,1,0,0,1", "2,0,4,0,2,4,0,0,1"),
        ("RadiometricCalibration", "0.0002,8e-08,-4e-06", "0.0002,2e-08,-1e-06"),
        ("FisheyeAffineMatrix", "1583,0,0,1583", "6332,0,0,6332"),
        ("FullPanoWidthPixels", "2560", "10240"),
        ("CroppedAreaTopPixels", "160", "640"),
        ("CroppedAreaImageHeightPixels", "960", "3840"),
        ("PrincipalPoint", "2.4,1.8", "2.4,1.8"),
    ],
)
def test_each_tag_that_counts_pixels_is_restated(tag, before, after):
    found = xmp_on(Grid(0, 0, 1280, 960, 4, 4), f'<a c:{tag}="{before}"/>'.encode(), (960, 1280))
    assert found.decode() == f'<a c:{tag}="{after}"/>'


def test_a_crs_beside_a_world_file_is_kept_and_an_empty_one_is_named(engine, tmp_path):
    Image.fromarray(FRAME).save(tmp_path / "a.tif")
    (tmp_path / "a.tfw").write_text("2\n0\n0\n-2\n101\n199\n")
    (tmp_path / "a.prj").write_text(CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI"))
    with upscaled(engine, tmp_path / "a.tif") as result:
        assert (result.crs.to_epsg(), result.bounds) == (32633, (100, 176, 132, 200))
    (tmp_path / "a.tfw").write_text("")
    with pytest.raises(InputError, match=re.escape("a.tfw is unreadable")):
        engine.process(tmp_path / "a.tif", tmp_path / "other.tif")


def test_geolocation_arrays_become_control_points(engine, source):
    y, x = np.indices((12, 16)) + 0.5
    arrays = write(source.with_name("ll.tif"), np.dstack([10 + x + y / 9, 50 - y]), crs=None)
    places = {"X_DATASET": arrays, "Y_DATASET": arrays, "X_BAND": 1, "Y_BAND": 2}
    steps = {"PIXEL_OFFSET": 0, "LINE_OFFSET": 0, "PIXEL_STEP": 1, "LINE_STEP": 1}
    with rasterio.open(write(source, FRAME, crs=None), "r+") as file:
        file.update_tags(
            ns="GEOLOCATION", GEOREFERENCING_CONVENTION="PIXEL_CENTER", **places, **steps
        )
    with upscaled(engine, source) as result:
        points, crs = result.gcps
    assert (len(points), crs) == (12 * 16, "EPSG:4326")
    for p in points:
        assert (p.x, p.y) == pytest.approx((10 + p.col / 4 + p.row / 36, 50 - p.row / 4))
