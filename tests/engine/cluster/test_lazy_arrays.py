import numpy as np
import pytest
import rasterio

from rs_engine import InputError
from support.graphs import largest_difference, picture
from support.rasters import by_four, pixels, upscaled, write

da = pytest.importorskip("dask.array")
from rs_engine.cluster import arrays, upscale  # noqa: E402

SAME = {"model": "tiny", "backend": "cpu", "precision": "fp32"}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(arrays, "_SIDES", (32, 64))


@pytest.mark.parametrize("shape", [(70, 100, 3), (67, 5, 3), (96, 64), (40, 41, 5)])
def test_chunks_leave_no_seams(engine, shape):
    frame = picture(*shape[:2], bands=[*shape, 1][2]).reshape(shape)
    lazy = upscale(da.from_array(frame, chunks=(32, 32, 1)[: len(shape)]), **SAME)
    assert (lazy.shape, lazy.dtype) == (engine(frame).shape, np.uint8)
    assert largest_difference(lazy.compute(), engine(frame)) <= 1


def test_it_reads_only_what_is_asked_for():
    read = []

    def source(block, block_id):
        read.append(block_id[:2])
        return block

    frame = da.from_array(picture(160, 160), chunks=(32, 32, 3))
    lazy = upscale(frame.map_blocks(source, meta=frame._meta), output_scale=2, **SAME)
    assert not read
    assert lazy[:8, :8].compute().shape == (8, 8, 3)
    assert sorted(read) == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_all_chunks_share_one_range_and_nan_keeps_its_footprint(engine):
    frame = picture(64, 96) * np.linspace(1, 40, 96, dtype=np.float32)[:, None]
    assert (
        largest_difference(upscale(da.from_array(frame, 32), **SAME).compute(), engine(frame)) < 1
    )
    frame[:32, :40] = np.nan
    result = upscale(da.from_array(frame, 32), **SAME).compute()
    assert np.array_equal(np.isnan(result[..., 0]), by_four(np.isnan(frame[..., 0])))


@pytest.mark.parametrize("masked", [False, True])
def test_a_raster_through_rioxarray_lands_where_rs_infer_puts_it(engine, tmp_path, masked):
    rioxarray = pytest.importorskip("rioxarray")
    scene = picture(50, 70).astype(np.uint16) * 40 * np.tri(50, 70, 30, np.uint16)[..., None]
    source = write(tmp_path / "in.tif", scene, nodata=0)
    with rioxarray.open_rasterio(source, chunks=32, masked=masked) as small:
        before = small.rio.transform()
        upscale(small, **SAME).rio.to_raster(tmp_path / "lazy.tif")
        assert small.rio.transform() == before
    with upscaled(engine, source) as expected, rasterio.open(tmp_path / "lazy.tif") as lazy:
        assert (lazy.crs, lazy.transform, lazy.nodata) == (expected.crs, expected.transform, 0)
        assert np.array_equal(lazy.read_masks(), expected.read_masks())
        assert largest_difference(pixels(lazy), pixels(expected)) < 40  # one 8-bit level


def test_a_georeference_in_the_attributes_is_scaled_or_refused():
    xarray = pytest.importorskip("xarray")
    facts = {"transform": (8, 0, 100, 0, -8, 200), "res": (8, 8), "missing_value": 0}
    small = xarray.DataArray(np.tri(20, 20, dtype=np.uint8) * 99, dims=("y", "x"), attrs=facts)
    large = upscale(small, **SAME)
    assert (large.transform, large.res) == ((2, 0, 100, 0, -2, 200), [2, 2])
    assert np.array_equal(large == 0, by_four(small.values == 0))
    with pytest.raises(InputError, match="control points"):
        upscale(small.assign_coords(spatial_ref=((), 0, {"gcps": "..."})), **SAME)


def test_what_is_no_picture_is_refused_at_once():
    with pytest.raises(InputError, match="bands"):
        upscale(da.zeros((3, 100, 100)), **SAME)
    with pytest.raises(InputError, match="not an upscaler"):
        upscale(da.zeros((100, 100, 3)), "cloud_gan")


@pytest.mark.parametrize("form", ["long_name", "coordinate", "Dataset"])
def test_named_bands_give_what_their_file_gives(engine, tmp_path, form):
    rioxarray, names = pytest.importorskip("rioxarray"), ["blue", "SCL", "green", "red", "lwir"]
    scene = picture(40, 70, 5).astype(np.uint16) * np.uint16([9, 1, 9, 9, 200])
    scene[:, :9, [0, 2, 3, 4]] = 0  # a collar
    with rasterio.open(write(tmp_path / "in.tif", scene), "r+") as file:
        file.descriptions = names
    with rioxarray.open_rasterio(tmp_path / "in.tif", chunks=32) as small:
        if form != "long_name":
            small = small.assign_coords(band=names).drop_attrs(deep=False)
        large = upscale(small.to_dataset("band") if form == "Dataset" else small, **SAME)
        place = large.rio.transform()
        values = (large.to_dataarray("band") if form == "Dataset" else large).values
    with upscaled(engine, tmp_path / "in.tif") as expected:
        assert place == expected.transform
        assert np.array_equal(values[1], by_four(scene[..., 1]))
        assert largest_difference(values[:4], expected.read()[:4]) < 9  # one 8-bit level
