"""What GDAL opens, and what is refused."""

import shutil
import socket
from collections import namedtuple
from contextlib import ExitStack

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio.env import get_gdal_config

from rs_engine import EngineError, InputError, OutputError
from rs_engine.files.jobs import blocks
from rs_engine.files.read.block_cache import block_cache
from support.graphs import largest_difference, picture
from support.rasters import UTM, files_in, pixels, upscaled_pixels, write
from support.sentinel import write_product

FRAME = picture(20, 30)


def mosaic(path, *names):
    """Side by side, from FRAME's size."""
    sources = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="1">{name}</SourceFilename>'
        f'<SrcRect xOff="0" yOff="0" xSize="30" ySize="20"/>'
        f'<DstRect xOff="{30 * i}" yOff="0" xSize="30" ySize="20"/></SimpleSource>'
        for i, name in enumerate(names)
    )
    band = f'<VRTRasterBand dataType="Byte" band="1">{sources}</VRTRasterBand>'
    path.write_text(
        f'<VRTDataset rasterXSize="{30 * len(names)}" rasterYSize="20">{band}</VRTDataset>'
    )
    return path


@pytest.mark.parametrize("layout", [{"blockysize": 1}, {"tiled": True, "interleave": "band"}])
def test_blocks_leave_no_seams(engine, source, small_blocks, layout):
    frame = picture(150, 270)
    assert (
        largest_difference(upscaled_pixels(engine, write(source, frame, **layout)), engine(frame))
        <= 1
    )


def test_strips_too_wide_to_keep_decoded_get_flatter_blocks(engine, source, monkeypatch, inferred):
    monkeypatch.setattr(blocks, "_MOST_CACHE_BYTES", 19_000)
    frame = picture(300, 40)
    result = upscaled_pixels(engine, write(source, frame, blockysize=1), cog=True)
    assert len(inferred) == 5
    assert largest_difference(result, engine(frame)) <= 1


def test_a_mosaic_is_one_picture_and_its_tiles_are_safe(engine, tmp_path):
    for i in range(2):
        write(tmp_path / f"{i}.tif", FRAME[..., i : i + 1])
    vrt = mosaic(tmp_path / "in.vrt", "0.tif", "1.tif")
    expected = engine(np.hstack([FRAME[..., :1], FRAME[..., 1:2]]))
    assert np.array_equal(upscaled_pixels(engine, vrt), expected)
    with pytest.raises(OutputError, match="part of the input"):
        engine.process(vrt, tmp_path / "1.tif", overwrite=True)
    (tmp_path / "0.tif").unlink()
    with pytest.raises(InputError, match=r"0\.tif"):
        engine.process(vrt, tmp_path / "holed.tif")


@pytest.mark.parametrize("prefix", ["", "/vsicurl/", "NETCDF:"])
def test_a_file_that_names_a_server_reaches_none(engine, tmp_path, prefix, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"{prefix}http://127.0.0.1:{server.getsockname()[1]}/a.tif"
        warped = (
            '<VRTDataset rasterXSize="9" rasterYSize="9" subClass="VRTWarpedDataset">'
            f"<GDALWarpOptions><SourceDataset>{address}</SourceDataset></GDALWarpOptions></VRTDataset>"
        )
        (tmp_path / "warped.tif").write_text(warped)
        mosaic(tmp_path / "inner.vrt", address)
        nested = mosaic(tmp_path / "outer.vrt", "inner.vrt")
        # A plain URL is one that the user has named, and is read.
        named = [address] if prefix else []
        for source in (*named, tmp_path / "warped.tif", tmp_path / "inner.vrt", nested):
            with pytest.raises(InputError):
                engine.process(source, tmp_path / "out.tif")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_the_hosts_own_block_cache_comes_back_after_jobs_that_overlap():
    before, first, second = get_gdal_config("GDAL_CACHEMAX"), ExitStack(), ExitStack()
    first.enter_context(block_cache(3 << 20))
    second.enter_context(block_cache(5 << 20))
    sizes = [get_gdal_config("GDAL_CACHEMAX")]
    for claim in (first, second):
        claim.close()
        sizes.append(get_gdal_config("GDAL_CACHEMAX"))
    assert sizes == [8 << 20, 5 << 20, before]


def test_subdatasets_are_listed_and_their_names_work(engine, source):
    netcdf = source.with_name("in.nc")
    rasterio.shutil.copy(write(source, FRAME.astype(np.float32)), netcdf, driver="netCDF")
    with pytest.raises(InputError, match=r"several images.*Band1.*Band3") as raised:
        engine.process(netcdf, source.with_name("out.tif"))
    engine.process(str(raised.value).split(", ")[-1], source.with_name("out.tif"))
    with rasterio.open(source.with_name("out.tif")) as result:
        assert np.allclose(pixels(result), engine(FRAME[..., 2:].astype(np.float32)))
        assert (result.bounds.left, result.bounds.top) == (500_000, 4_000_000)


@pytest.mark.parametrize("form", ["folder", "zip", "in a folder"])
def test_a_sentinel_2_product_gives_its_10_m_bands(engine, tmp_path, form):
    frame = picture(24, 24, 4).astype(np.uint16) * 20
    source, target = write_product(tmp_path / "in", frame), tmp_path / "out.tif"
    if form == "zip":
        source = shutil.make_archive(tmp_path / source.stem, "zip", tmp_path / "in")
    if form == "in a folder":
        (target,) = engine.process(tmp_path / "in", tmp_path / "out").written
    else:
        engine.process(source, target)
    with rasterio.open(target) as result:
        assert (result.res, result.crs, result.nodata) == ((2.5, 2.5), "EPSG:32632", 0)
        assert np.array_equal(pixels(result), engine(frame[..., [2, 1, 0, 3]]))


def truncated(path):
    write(path, picture(200, 200))
    path.write_bytes(path.read_bytes()[:50_000])


def empty(path, side):
    options = {"dtype": "uint8", "sparse_ok": True, "blockysize": 1024}
    rasterio.open(path, "w", None, side, side, 1, **options, **UTM).close()


def classes(path):
    with rasterio.open(write(path, FRAME[..., :1]), "r+") as file:
        file.write_colormap(1, {0: (255, 0, 0, 255)})


def plain(path):
    write(path, picture(9, 9, bands=5).astype(np.uint16))


@pytest.mark.parametrize(
    ("make", "name", "options", "cause"),
    [
        (classes, "out.jpg", {}, "cannot hold classes"),
        (truncated, "out.tif", {}, "truncated"),
        (lambda path: empty(path, 10**6), "out.tif", {}, "limits"),
        (lambda path: empty(path, 50_000), "out.tif", {}, r"40.0 GB .* 100.0 MB free"),
        (lambda path: empty(path, 20_000), "out.jpg", {}, "cannot hold 80000 x 80000"),
        (lambda path: write(path, FRAME.astype(np.complex64)), "out.tif", {}, "complex"),
        (plain, "out.png", {}, "cannot hold 5 bands of uint16"),
        (plain, "out.tif", {"compress": "jpeg"}, "only 8-bit"),
        (plain, "out.png", {"cog": True}, "for GeoTIFF"),
        (plain, "out.tif", {"window": (5, 5, 5, 1)}, "does not lie inside"),
        (plain, "out.tif", {"bands": (0,)}, "bands 1 to 5"),
        (plain, "out.tif", {"value_range": (5, 5)}, "a range"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_work(
    engine, source, inferred, monkeypatch, make, name, options, cause
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Disk", "free")(10**8))
    make(source)
    with pytest.raises(EngineError, match=cause):
        engine.process(source, source.with_name(name), **options)
    assert not inferred
    assert [path.name for path in source.parent.iterdir()] == files_in(source.parent) == ["in.tif"]
