import runpy
import signal
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from rs_engine import EngineError
from rs_engine.video import encoders
from rs_engine.video.colour import Colour
from rs_engine.video.klv import restated
from support.graphs import largest_difference
from support.videos import (
    TICK,
    TIMES,
    add_video,
    number_in,
    numbered,
    put,
    read,
    stream,
    streaming,
    with_tracks,
    write_video,
)  # fmt: skip


def test_an_output_scale_that_does_not_divide_the_models(tmp_path):
    assert stream(with_tracks(tmp_path / "in.mp4"), tmp_path / "out.mp4", "--output-scale", 3) == 0
    pictures = read(tmp_path / "out.mp4").pictures
    assert {(picture.width, picture.height) for picture in pictures} == {(144, 96)}


@pytest.mark.parametrize(
    ("suffix", "tracks"),
    [(".mkv", {"subtitles": True}), (".ts", {"telemetry": True}), (".mp4", {})],
)
def test_every_frame_and_packet_keeps_its_time(tmp_path, suffix, tracks):
    source = with_tracks(tmp_path / f"in 1:2{suffix}", sound=True, **tracks)
    assert stream(source, tmp_path / f"new/out{suffix}") == 0
    before, after = read(source), read(tmp_path / f"new/out{suffix}")
    assert [number_in(picture) for picture in after.pictures] == list(range(len(TIMES)))
    assert (after.pictures[0].width, after.pictures[0].height) == (192, 128)
    assert after.times == pytest.approx(before.times, abs=1e-3)
    assert len(before.audio) > 20
    assert len(before.subtitle + before.data) == len(TIMES) * len(tracks)
    assert (after.audio, after.subtitle, after.data) == (before.audio, before.subtitle, before.data)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["aphill_short.ts", "h264_klv.ts"])
def test_real_telemetry(real_data, tmp_path, name):
    stream(real_data / "formats" / name, tmp_path / name, "--roi", "8,8,32,24")
    before, after = read(real_data / "formats" / name), read(tmp_path / name)
    assert len(before.data) >= 30
    assert after.times == before.times
    width, height = before.pictures[0].width, before.pictures[0].height
    region = 8 / width, 8 / height, 32 / width, 24 / height
    assert after.data == [(time, restated(data, region)) for time, data in before.data]
    assert all(
        0.7 < len(a[1]) / len(b[1]) < 1 for a, b in zip(after.data, before.data, strict=True)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "matrix", "full_range"),
    [
        ("yuv420p", 1, False),
        ("yuv420p", 6, True),
        ("yuv444p", 5, False),
        ("yuv420p10le", 1, True),
        ("yuv422p10le", 9, False),
    ],
)
def test_colours_tags_and_shape_are_kept(tmp_path, layout, matrix, full_range):
    tags = {
        "colorspace": matrix,
        "color_range": 1 + full_range,
        "color_primaries": 9,
        "color_trc": 18,
    }
    picture, deep = av.VideoFrame(48, 32, layout), "10" in layout
    levels, dtype = ((401, 443, 622), np.uint16) if deep else ((100, 110, 155), np.uint8)
    for plane, level in zip(picture.planes, levels, strict=True):
        plane.update(np.full(plane.buffer_size // (1 + deep), level, dtype))
    with av.open(tmp_path / "in.mp4", "w") as container:
        video = add_video(container, layout=layout, sample_aspect_ratio=Fraction(4, 3), **tags)
        video.set_display_rotation(90)
        put(container, video, picture, 0)
        container.mux(video.encode())
    stream(tmp_path / "in.mp4", tmp_path / "out.mp4")
    result = read(tmp_path / "out.mp4")
    (after,) = result.pictures
    assert {name: getattr(after, name) for name in tags} == tags
    assert (after.format.name.replace("yuvj", "yuv"), after.rotation) == (layout, 90)
    assert result.pixel_shape == Fraction(4, 3)
    found = [
        np.frombuffer(p, dtype).reshape(p.height, -1)[:, : p.width].mean() for p in after.planes
    ]
    assert found == pytest.approx(levels, abs=1.2)
    (before,) = read(tmp_path / "in.mp4").pictures
    luma, _, red = np.divide(levels, 4 if deep else 1) - (0 if full_range else 16, 128, 128)
    luma, red = (luma / 255, red / 255) if full_range else (luma / 219, red / 224)
    expected = luma + 2 * (1 - {1: 0.2126, 9: 0.2627}.get(matrix, 0.299)) * red
    shown = Colour(before, (128, 192)).to_rgb(before)[..., 0].mean() / (1 if deep else 255)
    assert shown == pytest.approx(expected, abs=0.004)


def test_an_unstated_matrix_is_stated_when_the_new_size_would_change_the_guess(tmp_path):
    stream(write_video(tmp_path / "in.mkv", 1, height=16, width=320), tmp_path / "out.mkv")
    assert read(tmp_path / "out.mkv").pictures[0].colorspace == 6


def test_interlaced_video_is_not_combed(tmp_path):
    with av.open(tmp_path / "in.mkv", "w") as container:
        video = add_video(container, options={"crf": "5", "x264-params": "tff=1"})
        for i in range(4):
            frame = numbered(4 * i)
            frame[1::2] = numbered(4 * i + 2)[1::2]
            put(container, video, frame, 40 * i)
        container.mux(video.encode())
    stream(tmp_path / "in.mkv", tmp_path / "out.mkv")
    after = read(tmp_path / "out.mkv")
    assert after.times == [0, 0.04, 0.08, 0.12]
    assert after.pictures[2].to_ndarray(format="gray")[24:-24].std() < 3


def test_a_region_at_twice_the_size(tmp_path, doubler):
    frame = np.zeros((32, 48, 3), np.uint8) + np.arange(0, 240, 5, dtype=np.uint8)[:, None]
    with av.open(tmp_path / "in.mkv", "w") as container:
        video = add_video(container)
        put(container, video, frame, 0)
        container.mux(video.encode())
    stream(tmp_path / "in.mkv", tmp_path / "out.webm", "--roi", "20,4,16,12", "--output-scale", 2)
    result = read(tmp_path / "out.webm").pictures[0].to_ndarray(format="rgb24")
    assert largest_difference(result, doubler(frame, roi=(20, 4, 16, 12))) < 8


def test_hardware_that_works_comes_first(monkeypatch):
    working = encoders._working_layout
    monkeypatch.setattr(encoders, "_HARDWARE", ("absent", "here"))
    monkeypatch.setattr(
        encoders,
        "_working_layout",
        lambda name, how: working(name.replace("h264_here", "libx264"), how),
    )
    encoding = encoders.Encoding((64, 64), Fraction(25), TICK, ["yuv420p"], {}, live=True)
    assert encoders.choose_encoder(encoding, encoders.encoders_of(["h264", "hevc"])) == (
        "h264_here",
        "yuv420p",
    )


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("out.mp4", [], r"cannot hold the source's data track \(klv\): write a .ts"),
        ("out.avi", [], "must end in"),
        ("in.ts", ["--overwrite"], "is the input"),
        ("wide.mkv", [], "exists"),
        ("out.ts", ["--roi", "40,0,9,9"], "does not lie inside"),
        ("out.ts", ["--codec", "nonesuch"], "nonesuch cannot encode"),
        (None, [], "8400 x 64.*--output-scale 2"),
    ],
)
def test_what_cannot_be_done_is_refused_up_front(tmp_path, name, arguments, cause):
    source = with_tracks(tmp_path / "in.ts", telemetry=True)
    wide = write_video(tmp_path / "wide.mkv", 1, height=16, width=2100)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(EngineError, match=cause):
        stream(source if name else wide, tmp_path / (name or "out.ts"), *arguments)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_an_interrupt_leaves_a_file_that_plays(tmp_path):
    at_the_third_frame = (
        "import os, rs_engine.video.monitor as m; written = m.Monitor.written\n"
        "m.Monitor.written = lambda self, *a: (written(self, *a), "
        f"len(self._written) == 3 and os.kill(os.getpid(), {signal.SIGINT:d}))"
    )
    with streaming(
        write_video(tmp_path / "in.mp4", 400), tmp_path / "out.mp4", before=at_the_third_frame
    ) as job:
        assert (job.wait(), job.stderr.read()) == (130, "")
    numbers = [number_in(picture) for picture in read(tmp_path / "out.mp4").pictures]
    assert numbers[:3] == [0, 1, 2]
    assert len(numbers) < 400


def test_the_ground_station_example(tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/ground_station.py"))
    example["main"](str(write_video(tmp_path / "in.mkv", 3)), tmp_path)
    pictures = [np.asarray(Image.open(path)) for path in sorted(tmp_path.glob("*.png"))]
    assert [(p.shape, round((p.mean() - 30) / 10)) for p in pictures] == [
        ((128, 192, 3), i) for i in range(3)
    ]
    assert "frames=3, dropped=0" in capsys.readouterr().out
