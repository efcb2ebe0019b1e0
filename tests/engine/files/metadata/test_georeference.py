import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC
from rasterio.transform import GCPTransformer, RPCTransformer

from rs_engine import OutputError
from support.graphs import largest_difference, picture
from support.rasters import NORTH_UP, files_in, pixels, upscaled, write

FRAME = picture(20, 30)
# Options, and where they put the input's corner (x, y).
GRIDS = pytest.mark.parametrize(
    ("model", "options", "moved"),
    [
        ("engine", {}, lambda x, y: (4 * x, 4 * y)),
        ("doubler", {"window": (5, 3, 20, 9)}, lambda x, y: (2 * (x - 5), 2 * (y - 3))),
    ],
    ids=["whole", "window"],
    indirect=["model"],
)
FORMATS = pytest.mark.parametrize("name", ["out.tif", "out.png"])


@pytest.fixture
def model(request):
    return request.getfixturevalue(request.param)


@GRIDS
@FORMATS
@pytest.mark.parametrize("transform", [NORTH_UP, Affine(0.4, 0.3, 500_000, 0.3, -0.4, 4_000_000)])
@pytest.mark.parametrize("convention", ["Area", "Point"])
def test_every_point_stays_in_place(model, source, name, transform, convention, options, moved):
    write(source, FRAME, crs="EPSG:32633", transform=transform)
    with rasterio.open(source, "r+") as file:
        file.update_tags(AREA_OR_POINT=convention)
    with rasterio.open(source) as before, upscaled(model, source, name, **options) as after:
        assert after.crs == before.crs
        for x, y in [(0, 0), (30, 20), (7, 13)]:
            expected = before.xy(y, x, offset="ul")
            assert after.xy(*moved(x, y)[::-1], offset="ul") == pytest.approx(expected, abs=1e-6)


def test_a_window_holds_the_same_pixels_as_the_whole(doubler, source):
    write(source, FRAME)
    halved = doubler(FRAME)
    with upscaled(doubler, source, window=(5, 3, 20, 9)) as after:
        assert largest_difference(pixels(after), halved[6:24, 10:50]) <= 1


@GRIDS
@FORMATS
def test_ground_control_points(model, source, name, options, moved):
    corners = [(0, 0), (0, 30), (20, 5)]
    points = [GroundControlPoint(r, c, 10 + c / 100, 50 - r / 90) for r, c in corners]
    write(source, FRAME, gcps=points, crs="EPSG:4326")
    with upscaled(model, source, name, **options) as after:
        assert after.gcps[1] == "EPSG:4326"
        found = GCPTransformer(after.gcps[0]).xy(*moved(9, 7)[::-1], offset="ul")
        assert found == pytest.approx(GCPTransformer(points).xy(7, 9, offset="ul"))


@GRIDS
@FORMATS
def test_rational_polynomials(model, source, name, options, moved):
    one, east, south = np.eye(20)[0].tolist(), np.eye(20)[1].tolist(), (-np.eye(20)[2]).tolist()
    rpcs = RPC(0, 100, 50, 0.1, one, south, 10, 10, 10, 0.1, one, east, 15, 15)
    write(source, FRAME, rpcs=rpcs)
    with upscaled(model, source, name, **options) as after:
        y, x = RPCTransformer(rpcs).rowcol(10.03, 50.02, op=float)
        found = RPCTransformer(after.rpcs).rowcol(10.03, 50.02, op=float)
        assert found[::-1] == pytest.approx(moved(x, y))


def test_a_world_file_keeps_its_digits_and_is_never_written_over_the_inputs(engine, tmp_path):
    Image.fromarray(FRAME).save(tmp_path / "map.jpg")
    (tmp_path / "map.jgw").write_text("1.23456789e-7\n0\n0\n-1.23456789e-7\n11\n48\n")
    engine.process(tmp_path / "map.jpg", tmp_path / "out.jpg")
    (tmp_path / "out.jpg.aux.xml").unlink()
    with (
        rasterio.open(tmp_path / "map.jpg") as before,
        rasterio.open(tmp_path / "out.jpg") as after,
    ):
        assert after.bounds == pytest.approx(before.bounds, abs=1e-13)
    with pytest.raises(OutputError, match=r"map\.jgw is part of the input"):
        engine.process(tmp_path / "map.jpg", tmp_path / "map.jpeg")


def test_a_crs_that_geotiff_cannot_express(engine, source):
    crs = CRS.from_proj4("+proj=healpix +datum=WGS84")
    write(source, FRAME, crs=crs, transform=NORTH_UP)
    with rasterio.open(source) as before, upscaled(engine, source) as after:
        assert after.crs == before.crs is not None


def test_bands_keep_their_meaning_and_the_output_names_its_model(engine, source):
    frame = picture(9, 9, bands=4)
    meanings = [ColorInterp[name] for name in ("blue", "green", "red", "undefined")]
    write(source, frame, photometric="minisblack")
    with rasterio.open(source, "r+") as file:
        file.colorinterp, file.descriptions, file.scales = meanings, list("bgr近"), [0.5] * 4
        file.offsets, file.units = [1, 2, 3, 4], ["W"] * 4
        file.update_tags(SENSOR="<x> & é", TIFFTAG_COPYRIGHT="us")
        file.update_tags(ns="IMAGERY", CLOUDCOVER="3")
        file.update_tags(2, STATISTICS_MEAN="1", WAVELENGTH="560")
    with rasterio.open(source) as before, upscaled(engine, source) as after:
        for fact in ("colorinterp", "descriptions", "scales", "offsets", "units"):
            assert getattr(after, fact) == getattr(before, fact)
        assert after.tags().items() > before.tags().items()
        assert (after.tags(ns="IMAGERY"), after.tags(2)) == (
            {"CLOUDCOVER": "3"},
            {"WAVELENGTH": "560"},
        )
        assert "model tiny, sha256" in after.tags()["RS_ENGINE"]
        red_first = [2, 1, 0, 3]
        assert np.array_equal(pixels(after)[..., red_first], engine(frame[..., red_first]))
    assert files_in(source.parent) == ["in.tif", "out.tif"]


def test_an_output_loses_a_stale_sidecar(engine, source):
    write(source, FRAME)
    stale = "<PAMDataset><GeoTransform>1, 1, 0, 1, 0, -1</GeoTransform></PAMDataset>"
    source.with_name("out.tif.aux.xml").write_text(stale)
    with upscaled(engine, source) as after:
        assert after.bounds.left == 500_000
