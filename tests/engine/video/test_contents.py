"""What a video holds beside its colours reaches the output, or is refused or named first."""

import csv
import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from rs_engine import InputError, OutputError
from rs_engine.pictures.patterns import texture
from rs_engine.video.side_data import SideData
from support.graphs import picture
from support.videos import (
    add_video,
    number_in,
    numbered,
    put,
    put_data,
    read,
    stream,
    write_video,
)

PLACE = {"com.apple.quicktime.location.ISO6709": "+10.0000+020.0000/", "title": "Survey"}
HDR10 = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1)", "1000,400"


def written(path, frames, prepare=lambda container, video: None, muxer=None, **facts):
    with av.open(path, "w", container_options=muxer or {}) as container:
        video = add_video(container, **facts)
        prepare(container, video)
        for i, frame in enumerate(frames):
            put(container, video, frame, 40 * i)
        container.mux(video.encode())
    return path


@pytest.mark.parametrize("suffix", [".mkv", ".mov"])
def test_a_thermal_cameras_levels_survive_in_one_range(tmp_path, suffix):
    counts = np.stack([np.rint(8000 + 200 * texture(32, 48, 1)[..., 0]).astype(np.uint16)] * 2)
    counts[1, :2, :2] = 30_000  # something hot comes into view
    frames = [av.VideoFrame.from_ndarray(each, "gray16le") for each in counts]
    source = written(tmp_path / "in.mkv", frames, layout="gray16le", codec="ffv1", options={})
    stream(source, tmp_path / f"out{suffix}")
    calm, hot = (frame.to_ndarray() for frame in read(tmp_path / f"out{suffix}").pictures)
    assert len(np.unique(calm)) >= len(np.unique(counts[0])) > 100
    assert np.abs(calm.reshape(32, 4, 48, 4).mean((1, 3)) - counts[0]).mean() < counts[0].std() / 4
    assert np.array_equal(calm[64:], hot[64:])
    assert hot[:4, :4].mean() == pytest.approx(30_000, abs=30)
    for arguments in (["out.mp4"], ["other.mkv", "--codec", "libx264"]):
        with pytest.raises(
            OutputError, match=r"16-bit grey: write a \.mkv file with the codec ffv1"
        ):
            stream(source, tmp_path / arguments[0], *arguments[1:])


@pytest.mark.parametrize("suffix", [".mov", ".mp4", ".mkv", ".ts"])
def test_tags_chapters_and_rotation_are_kept_or_named(tmp_path, caplog, suffix):
    def prepare(container, video):
        container.metadata.update(PLACE)
        video.set_display_rotation(90)
        times = {"start": 0, "end": 80, "time_base": Fraction(1, 1000)}
        container.set_chapters([{"id": 0, "metadata": {"title": "Take-off"}} | times])

    muxer = {"movflags": "use_metadata_tags"}
    stream(written(tmp_path / "in.mov", [numbered(0)] * 2, prepare, muxer), tmp_path / f"o{suffix}")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.mov", f"o{suffix}"]
    if suffix == ".ts":
        assert all(name in caplog.text for name in (*PLACE, "chapters", "rotation"))
        return
    with av.open(tmp_path / f"o{suffix}") as container:
        tags = {name.lower(): value for name, value in container.metadata.items()}
        assert [tags[name.lower()] for name in PLACE] == list(PLACE.values())
        assert [chapter["metadata"]["title"] for chapter in container.chapters()] == ["Take-off"]
    assert not caplog.text


def test_hdr10_is_kept(tmp_path):
    stated = f"log-level=none:master-display={HDR10[0]}:max-cll={HDR10[1]}"
    facts = {"layout": "yuv420p10le", "codec": "libx265", "options": {"x265-params": stated}}
    source = written(tmp_path / "in.mp4", [numbered(5)], color_trc=16, colorspace=9, **facts)
    for codec in ([], ["--codec", "libx264"]):
        stream(source, tmp_path / "out.mp4", "--overwrite", *codec)
        assert SideData.of(read(tmp_path / "out.mp4").pictures[0]).hdr10 == HDR10


def test_360_video_stays_so_unless_it_is_cropped(tmp_path, caplog):
    data = bytearray(write_video(tmp_path / "in.mp4", 1).read_bytes())
    xml = b"<GSpherical:Spherical>true<GSpherical:Stitched>true<GSpherical:StitchingSoftware>x"
    box = b"uuid" + bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + xml
    box += b"<GSpherical:ProjectionType>equirectangular<"
    for name in (b"moov", b"trak"):
        size = struct.unpack_from(">I", data, start := data.rindex(name) - 4)[0]
        struct.pack_into(">I", data, start, size + len(box) + 4)
    data[start + size : start + size] = struct.pack(">I", len(box) + 4) + box
    (tmp_path / "in.mp4").write_bytes(data)

    def is_a_sphere(name, *options):
        stream(tmp_path / "in.mp4", tmp_path / name, *options)
        (frame,) = read(tmp_path / name).pictures
        assert number_in(frame) == 0
        return frame.side_data.get("SPHERICAL") is not None

    assert is_a_sphere("a.mp4") and is_a_sphere("b.mkv") and not caplog.text
    assert not is_a_sphere("c.mp4", "--roi", "0,0,16,16")
    assert "leaving out the 360 projection" in caplog.text


@pytest.mark.parametrize(
    ("layout", "codec", "suffixes"),
    [("rgba", "png", [".webm", ".mkv"]), ("yuva444p10le", "prores_ks", [".mov"])],
)
def test_alpha_is_kept_or_refused(tmp_path, layout, codec, suffixes):
    pixels = np.dstack([numbered(9), np.tile(np.repeat(np.uint8([0, 128, 255]), 16), (32, 1))])
    frame = av.VideoFrame.from_ndarray(pixels, "rgba")
    source = first = written(tmp_path / "in.mov", [frame], layout=layout, codec=codec, options={})
    for suffix in suffixes:  # each from the one before
        stream(source, source := tmp_path / f"out{suffix}", "--output-scale", 1)
    result = read(source).pictures[0].to_ndarray(format="rgba")
    assert result[16, 8::16].ravel() == pytest.approx(pixels[16, 8::16].ravel(), abs=3)
    assert (b"ap4h" in source.read_bytes()) == (codec == "prores_ks")
    with pytest.raises(OutputError, match=r"alpha: write a \.mov.* or pass --drop-unsupported"):
        stream(first, tmp_path / "flat.mp4")
    assert stream(first, tmp_path / "flat.mp4", "--drop-unsupported") == 0


def with_makers_track(path, tag):
    """FFmpeg writes no such track from nothing, so a text track is given the maker's type."""
    with av.open(path, "w") as container:
        video, data = add_video(container, max_b_frames=0), container.add_mux_stream("mov_text")
        for i in range(3):
            put(container, video, picture(32, 48, seed=i), 40 * i)
            put_data(container, data, b"telemetry %d" % i, 40 * i, duration=40)
        container.mux(video.encode())
    path.write_bytes(path.read_bytes().replace(b"tx3g", tag).replace(b"sbtl", b"meta"))
    return path


@pytest.mark.parametrize(
    ("tag", "suffix"), [(b"djmd", ".mov"), (b"gpmd", ".ts"), (b"gpmd", ".mp4")]
)
def test_a_makers_telemetry_is_kept_whole_or_written_beside(tmp_path, tag, suffix):
    source, out = with_makers_track(tmp_path / "in.mp4", tag), tmp_path / f"out{suffix}"
    (tmp_path / "in.SRT").write_text("1\n00:00:00,000 --> 00:00:00,040\n[latitude: 10.0]\n")
    stream(source, out)
    assert (tmp_path / "out.SRT").read_bytes() == (tmp_path / "in.SRT").read_bytes()
    sent = read(source).data
    assert len(sent) >= 3
    if suffix == ".mp4":
        assert (read(out).data, tag in out.read_bytes()) == (sent, True)
        return
    data = (tmp_path / f"{out.name}.track1.bin").read_bytes()
    rows = csv.DictReader((tmp_path / f"{out.name}.track1.csv").read_text().splitlines())
    beside = [(float(r["seconds"]), data[int(r["offset"]) :][: int(r["size"])]) for r in rows]
    assert (beside, read(out).data) == (sent, [])


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".avi"])
def test_a_truncated_file_gives_what_it_can_and_fails(tmp_path, suffix):
    frames = np.random.default_rng(0).integers(0, 255, (20, 16, 16, 3), np.uint8)
    muxer = {"movflags": "faststart"} if suffix == ".mp4" else {}
    facts = {"height": 16, "width": 16, "max_b_frames": 0}
    source = written(tmp_path / f"in{suffix}", frames, muxer=muxer, **facts)
    assert stream(source, "null") == 0
    data = source.read_bytes()
    with av.open(source) as container:
        last = [bytes(packet) for packet in container.demux()][-2][-9:]
    source.write_bytes(data[: data.rindex(last) - 1000 | 1])
    with pytest.raises(InputError, match="the output holds all that could be read"):
        stream(source, tmp_path / "out.mp4")
    assert 5 < len(read(tmp_path / "out.mp4").pictures) < 20
