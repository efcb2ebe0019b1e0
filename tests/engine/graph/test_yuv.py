"""NV12 and I420 engines, against the RGB path with an exact conversion on each side."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest

from rs_engine import Engine, EngineError, InputError, NumericError
from rs_engine.pictures.metrics import psnr
from support import graphs, yuv
from support.graphs import largest_difference, picture, reference

RGB = picture(42, 56)
RGB[4:20, 6:30], RGB[10:14], RGB[:, 40:43] = (255, 0, 0), 0, 255  # the network overshoots these
SMALL = picture(6, 10)


def exact(model="tiny", **settings):
    return Engine(model, backend="cpu", precision="fp32", **settings)


def luma_and_chroma_psnr(result, expected):
    assert result.shape == expected.shape
    rows = len(result) // 3 * 2
    return psnr(result[:rows], expected[:rows]), psnr(result[rows:], expected[rows:])


@pytest.mark.parametrize(
    ("pixel_format", "matrix", "full_range", "chroma_location"),
    [
        ("nv12", "bt601", False, "left"),
        ("nv12", "bt601", True, "center"),
        ("nv12", "bt709", False, "left"),
        ("nv12", "bt709", True, "left"),
        ("i420", "bt2020", False, "left"),
    ],
)
def test_it_draws_what_the_rgb_path_does(engine, pixel_format, matrix, full_range, chroma_location):
    look = {"pixel_format": pixel_format, "matrix": matrix, "full_range": full_range}
    look["chroma_location"] = chroma_location
    frame = yuv.from_rgb(RGB, **look)
    expected = yuv.through_rgb(engine, frame, **look)
    assert min(luma_and_chroma_psnr(exact(**look)(frame), expected)) > 50


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_lower_precisions_keep_the_picture_and_its_colour(precision):
    frame = yuv.from_rgb(picture(42, 56))
    rgb = Engine("tiny", backend="cpu", precision=precision)
    nv12 = Engine(rgb.config, pixel_format="nv12")
    result, expected = nv12(frame), yuv.through_rgb(rgb, frame)
    assert nv12.precision == rgb.precision
    assert min(luma_and_chroma_psnr(result, expected)) > 45
    error = result.astype(float) - expected
    assert max(
        abs(part.mean()) for part in (error[:168], error[168:, ::2], error[168:, 1::2])
    ) < 0.1 + 0.3 * (precision == "int8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "scale"),
    [(graphs.small, None), (graphs.stacked, None), (graphs.strided, None), (graphs.srvgg, 1)],
)
def test_other_models_and_output_scales(tmp_path, build, scale):
    path, frame = graphs.write(tmp_path, build), yuv.from_rgb(picture(22, 30))
    expected = yuv.through_rgb(exact(path, output_scale=scale), frame)
    result = exact(path, output_scale=scale, pixel_format="nv12")(frame)
    assert min(luma_and_chroma_psnr(result, expected)) > 48


@pytest.mark.parametrize("pixel_format", ["nv12", "i420"])
def test_tiles_regions_and_out(tmp_path, pixel_format):
    path, frame = graphs.write(tmp_path, graphs.srvgg), yuv.from_rgb(RGB, pixel_format)
    whole, tiled = (exact(path, pixel_format=pixel_format, tile=tile) for tile in (None, 24))
    big, out = whole(frame), np.zeros((252, 224), np.uint8)
    tiled.warmup(42, 56)
    assert (tiled.tile, tiled.info.scale) == (24, 4)
    assert tiled.submit(np.asfortranarray(frame), out=out).result() is out
    assert largest_difference(out, big) <= 1
    part = yuv.to_rgb(tiled(frame, roi=(10, 6, 30, 22)), pixel_format)
    around = yuv.to_rgb(big, pixel_format)[24:112, 40:160]
    assert largest_difference(part[2:-2, 2:-2], around[2:-2, 2:-2]) <= 3


def test_what_it_cannot_take_is_refused(tmp_path):
    engine, frame = exact(pixel_format="i420"), yuv.from_rgb(SMALL)
    for cause, call in {
        r"\(height \* 3 / 2, width\)": partial(engine, SMALL),
        "even height": partial(engine, frame[:8]),
        "uint8": partial(engine, frame.astype(np.float32)),
        "even numbers": partial(engine, frame, roi=(1, 0, 4, 4)),
        r"out must be \(36, 40\)": partial(engine, frame, out=frame.copy()),
        "contiguous": partial(engine, frame, out=np.zeros((36, 48), np.uint8)[:, :40]),
        "another engine for files": partial(engine.process, "in.png", tmp_path / "out.png"),
        "leave it out": partial(exact, pixel_format="nv12", bgr=True),
        "needs an upscaler": partial(exact, "cloud_gan", pixel_format="nv12"),
        "not one of": partial(exact, pixel_format="yuyv"),
    }.items():
        with pytest.raises(EngineError, match=cause):
            call()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "pixel_format", "tile"), [(graphs.srvgg, "nv12", None), (graphs.small, "i420", 12)]
)
def test_on_the_fused_backend_half_as_much_is_downloaded(
    fake_gpu, tmp_path, build, pixel_format, tile
):
    path, frame = graphs.write(tmp_path, build), yuv.from_rgb(picture(6, 18), pixel_format)
    with Engine(path, backend="fused", pixel_format=pixel_format, tile=tile) as engine:
        result = engine(frame)
    expected = yuv.through_rgb(partial(reference, path), frame, pixel_format=pixel_format)
    assert largest_difference(result, expected) <= 2
    assert sum(size for way, size in fake_gpu.copies if way == "down" and size > 4) == result.size


@pytest.mark.slow
@pytest.mark.parametrize("pixel_format", ["nv12", "i420"])
def test_gpu_arrays_never_visit_the_host(fake_gpu, tmp_path, pixel_format):
    from support.gpu_host import Host

    path, pixels = graphs.write(tmp_path, graphs.small), yuv.from_rgb(SMALL, pixel_format)
    with closing(Host(fake_gpu, own_context=False)) as host:
        frame = host.GpuArray(pixels.shape, np.uint8)
        frame.set_async(pixels)
        with Engine(path, backend="fused", pixel_format=pixel_format) as engine:
            result = engine(frame, roi=(2, 2, 6, 4), stream=host.stream).pixels().copy()
            with pytest.raises(InputError, match="even height"):
                engine(host.GpuArray(SMALL.shape, np.uint8))
    assert not [size for way, size in fake_gpu.copies if way != "across" and size > 4]
    expected = exact(path, pixel_format=pixel_format)(pixels, roi=(2, 2, 6, 4))
    assert largest_difference(result, expected) <= 1


@pytest.mark.slow
def test_overflow_passes_the_clip_and_is_run_again(fake_gpu, tmp_path):
    path, frame = graphs.write(tmp_path, graphs.overflowing), yuv.from_rgb(SMALL)
    named = Engine(path, backend="fused", precision="fp16", pixel_format="nv12")
    with named, pytest.raises(NumericError):
        named(frame)
    with Engine(path, pixel_format="nv12") as engine:
        assert engine.precision == "fp16"
        assert largest_difference(engine(frame), exact(path, pixel_format="nv12")(frame)) <= 1


@pytest.mark.slow
def test_tensorrt_builds_it_and_passes_the_first_load_check(fake_tensorrt, tmp_path):
    path, frame = graphs.write(tmp_path, graphs.srvgg), yuv.from_rgb(RGB, "i420")
    with Engine(path, backend="tensorrt", pixel_format="i420", tile=128) as engine:
        assert engine.precision == "fp16"
        result = engine(frame)
    assert largest_difference(result, exact(path, pixel_format="i420")(frame)) <= 1
