import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC
from rasterio.transform import GCPTransformer, RPCTransformer

from rs_engine import InputError, OutputError
from rs_engine.io import raster
from support.graphs import largest_difference, picture

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
NORTH_UP = Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)
UTM = {"crs": "EPSG:32633", "transform": NORTH_UP}
FRAME = picture(20, 30)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in.tif"


def write(path, frame=FRAME, **options):
    height, width, count = frame.shape
    with rasterio.open(path, "w", None, width, height, count, dtype=frame.dtype, **options) as file:
        file.write(frame.transpose(2, 0, 1))


def upscaled(engine, source):
    engine.process(source, source.with_name("out.tif"), overwrite=True)
    return rasterio.open(source.with_name("out.tif"))


def pixels(dataset):
    return dataset.read().transpose(1, 2, 0)


@pytest.mark.parametrize("transform", [NORTH_UP, Affine(0.4, 0.3, 500_000, 0.3, -0.4, 4_000_000)])
@pytest.mark.parametrize("convention", ["Area", "Point"])
def test_every_point_stays_in_place(engine, source, transform, convention):
    write(source, crs="EPSG:32633", transform=transform)
    with rasterio.open(source, "r+") as file:
        file.update_tags(AREA_OR_POINT=convention)
    with rasterio.open(source) as before, upscaled(engine, source) as after:
        assert after.crs == before.crs
        for x, y in [(0, 0), (30, 20), (7, 13)]:
            expected = before.xy(y, x, offset="ul")
            assert after.xy(4 * y, 4 * x, offset="ul") == pytest.approx(expected, abs=1e-6)
        assert np.array_equal(pixels(after), engine(FRAME))


def test_ground_control_points(engine, source):
    points = [
        GroundControlPoint(r, c, 10 + c / 100, 50 - r / 90) for r, c in [(0, 0), (0, 30), (20, 5)]
    ]
    write(source, gcps=points, crs="EPSG:4326")
    with upscaled(engine, source) as after:
        assert after.gcps[1] == "EPSG:4326"
        expected = GCPTransformer(points).xy(7, 9, offset="ul")
        assert GCPTransformer(after.gcps[0]).xy(28, 36, offset="ul") == pytest.approx(expected)


def test_rational_polynomials(engine, source):
    one, east, south = np.eye(20)[0].tolist(), np.eye(20)[1].tolist(), (-np.eye(20)[2]).tolist()
    rpcs = RPC(0, 100, 50, 0.1, one, south, 10, 10, 10, 0.1, one, east, 15, 15)
    write(source, rpcs=rpcs)
    with upscaled(engine, source) as after:
        before = RPCTransformer(rpcs).rowcol(10.03, 50.02, op=float)
        assert RPCTransformer(after.rpcs).rowcol(10.03, 50.02, op=float) == pytest.approx(
            4 * np.array(before)
        )


def test_a_world_file_needs_a_geotiff_to_go_to(engine, tmp_path):
    Image.fromarray(FRAME).save(tmp_path / "map.jpg")
    (tmp_path / "map.jgw").write_text("2\n0\n0\n-2\n101\n199\n")
    with pytest.raises(OutputError, match="georeference"):
        engine.process(tmp_path / "map.jpg", tmp_path / "out.jpg")
    with upscaled(engine, tmp_path / "map.jpg") as after:
        assert tuple(after.bounds) == (100, 160, 160, 200)


def test_bands_keep_their_meaning(engine, source):
    frame, meanings = (
        picture(9, 9, bands=4),
        [ColorInterp[name] for name in ("blue", "green", "red", "undefined")],
    )
    write(source, frame, photometric="minisblack", **UTM)
    with rasterio.open(source, "r+") as file:
        file.colorinterp, file.descriptions, file.scales = meanings, list("bgrn"), [0.5] * 4
        file.update_tags(SENSOR="x", ns=None)
        file.update_tags(2, STATISTICS_MEAN="1", WAVELENGTH="560")
    with upscaled(engine, source) as after:
        assert list(after.colorinterp) == meanings
        assert (after.descriptions, after.scales) == (tuple("bgrn"), (0.5,) * 4)
        assert (after.tags()["SENSOR"], after.tags(2)) == ("x", {"WAVELENGTH": "560"})
        assert np.array_equal(pixels(after), engine(frame))
    assert sorted(path.name for path in source.parent.iterdir()) == ["in.tif", "out.tif"]


def test_blocks_leave_no_seams(engine, source, monkeypatch):
    monkeypatch.setattr(raster, "_BLOCK", 64)
    frame = picture(70, 150)
    write(source, frame, **UTM)
    with upscaled(engine, source) as after:
        assert largest_difference(pixels(after), engine(frame)) <= 1


def test_no_valid_pixel_becomes_nodata(engine, source):
    frame = np.where(FRAME > 128, 255, 1).astype(np.uint8)
    write(source, frame, nodata=0, **UTM)
    assert engine(frame).min() == 0
    with upscaled(engine, source) as after:
        assert (after.nodata, after.read_masks().min()) == (0, 255)


def test_a_replaced_output_loses_its_stale_sidecar(engine, source):
    write(source, **UTM)
    stale = "<PAMDataset><GeoTransform>1, 1, 0, 1, 0, -1</GeoTransform></PAMDataset>"
    source.with_name("out.tif.aux.xml").write_text(stale)
    with upscaled(engine, source) as after:
        assert after.bounds.left == 500_000


def truncated(path):
    write(path, picture(200, 200), **UTM)
    path.write_bytes(path.read_bytes()[:50_000])


def absurd(path):
    rasterio.open(
        path, "w", None, 10**6, 10**6, 1, dtype="uint8", sparse_ok=True, blockysize=1024, **UTM
    ).close()


def classes(path):
    write(path, FRAME[..., :1], **UTM)
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {0: (255, 0, 0, 255)})


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: write(path, nodata=int(FRAME[0, 0, 0]), **UTM), "nodata"),
        (lambda path: write(path, picture(9, 9, bands=4), **UTM), "transparent"),
        (lambda path: write(path, FRAME.astype(np.uint16), **UTM), "8-bit"),
        (classes, "palette"),
        (truncated, "cannot read"),
        (absurd, "limits"),
    ],
)
def test_what_cannot_be_done_rightly_is_refused(engine, source, make, cause):
    make(source)
    with pytest.raises(InputError, match=cause):
        upscaled(engine, source)
    assert list(source.parent.iterdir()) == [source]


@pytest.mark.parametrize("share", [0.1, 0.99])
def test_a_disk_that_fills_leaves_nothing(engine, source, share):
    resource = pytest.importorskip("resource")
    write(source, picture(100, 100), **UTM)
    upscaled(engine, source).close()
    size, limits = (
        source.with_name("out.tif").stat().st_size,
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * size), limits[1]))
    try:
        with pytest.raises(OutputError, match="cannot write"):
            engine.process(source, source.with_name("full.tif"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(path.name for path in source.parent.iterdir()) == ["in.tif", "out.tif"]
