"""A COG on a server, here one on loopback."""

import logging
import traceback

import numpy as np
import pytest
import rasterio

from rs_engine import InputError
from rs_engine.files.read import sampling, urls
from support.graphs import picture
from support.range_server import serving
from support.rasters import pixels, upscaled_pixels, write

BOUNDS = (500_300, 3_999_680, 500_320, 3_999_700)


@pytest.fixture(autouse=True)
def nothing_but_loopback(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["16 bits", "RGBA"])
def test_only_what_is_needed_is_fetched(engine, source, monkeypatch, kind):
    monkeypatch.setattr(sampling, "_VALUES", 1 << 18)
    monkeypatch.setattr(sampling, "_LEAST_OVERVIEW", 64**2)
    frame = np.random.default_rng(0).integers(1, 255, (1280, 1280, 4), np.uint8)
    frame[..., 3] = 255
    frame = frame if kind == "RGBA" else frame[..., :2].astype(np.uint16) * 99
    write(source, frame, driver="COG", blocksize=128, compress="none")
    with serving(source) as server:
        engine.process(f"{server.url}/in.tif", source.with_name("far.tif"), bounds=BOUNDS)
    assert 0 < server.sent < 0.06 * source.stat().st_size
    with rasterio.open(source.with_name("far.tif")) as far:
        assert np.array_equal(pixels(far), upscaled_pixels(engine, source, bounds=BOUNDS))


def test_credentials_reach_the_server_and_nothing_else(engine, source, caplog):
    caplog.set_level(logging.DEBUG)
    write(source, picture(300, 300), tiled=True)
    with serving(source) as server:
        url = server.url.replace("//", "//me:hunter2@") + "/in.tif?sig=opensesame"
        engine.process(url, source.with_name("out.tif"), window=(0, 0, 9, 9))
        source.write_bytes(source.read_bytes()[:9000])
        with pytest.raises(InputError) as raised:
            engine.process(url, source.with_name("cut.tif"))
    assert all(path.endswith("/in.tif?sig=opensesame") and key for path, key in server.requests)
    told = caplog.text + "".join(traceback.format_exception(raised.value, limit=0))
    for secret in ("hunter2", "opensesame"):
        assert secret not in told
        assert secret.encode() not in source.with_name("out.tif").read_bytes()


def test_an_s3_object_is_read_with_the_users_keys(engine, source, monkeypatch):
    with serving(write(source, picture(9, 9))) as server:
        settings = {"S3_ENDPOINT": server.url[7:], "HTTPS": "NO", "VIRTUAL_HOSTING": "FALSE"}
        for name, value in (settings | {"ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "k"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        engine.process("s3://bucket/in.tif", source.with_name("out.tif"))
    assert {path for path, _ in server.requests} == {"/bucket/in.tif"}
    with rasterio.open(source.with_name("out.tif")) as result:
        assert np.array_equal(pixels(result), engine(picture(9, 9)))


def test_instance_metadata_is_off_unless_it_is_turned_on(monkeypatch):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    assert urls.for_gdal("s3://a/b.tif")[1]["CPL_AWS_EC2_API_ROOT_URL"] == urls.OFFLINE
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    assert "CPL_AWS_EC2_API_ROOT_URL" not in urls.for_gdal("s3://a/b.tif")[1]


def test_what_a_served_file_names_is_not_fetched(engine, source):
    with serving(source) as server:
        with rasterio.open(write(source, picture(9, 9)), "r+") as file:
            file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=f"{server.url}/other.tif")
        for name in (source, f"{server.url}/in.tif"):
            with pytest.raises(InputError, match="points at a server"):
                engine.process(name, source.with_name("out.tif"))
    assert {path for path, _ in server.requests} == {"/in.tif"}
