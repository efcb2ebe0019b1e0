"""The kinds of sink, their muxers' options, and trials of what each can hold."""

import io
from collections.abc import Callable
from typing import Any

import av

from rs_engine.errors import OutputError
from rs_engine.video.address import DISCARD, PIPE, Address
from rs_engine.video.source import ANY_METADATA, copy_of

BY_SUFFIX = {".ts": "mpegts", ".mpg": "mpegts", ".mkv": "matroska", ".webm": "webm"}
BY_SUFFIX |= {".mp4": "mp4", ".mov": "mov"}
BARE_RTP = "rtp"
ISO, MATROSKA = ("mp4", "mov"), ("matroska", "webm")
# A viewer may join these at any time, so each keyframe carries the codec's headers.
JOINABLE = ("mpegts", "rtp_mpegts", BARE_RTP, "rtsp")

_BY_SCHEME = {"udp": "mpegts", "tcp": "mpegts", "srt": "mpegts", "rtp": "rtp_mpegts"}
_BY_SCHEME |= {"rtsp": "rtsp", "rtmp": "flv", "rtmps": "flv"}
# A transport stream takes anything, but no player finds again what is not among these.
_IN_TRANSPORT_STREAMS = {
    *("aac", "aac_latm", "ac3", "eac3", "dca", "mp2", "mp2float", "mp3", "mp3float", "opus"),
    *("libopus", "klv", "timed_id3", "bin_data", "scte_35", "smpte_2038", "dvbsub"),
    *("dvb_subtitle", "dvb_teletext", "h264", "hevc", "mpeg2video"),
}
_TIMEOUT, _DATAGRAMS = {"rw_timeout": "3000000"}, {"pkt_size": "1316"}
_OPTIONS = {
    "mpegts": {"mpegts_copyts": "1"},
    # Reports would go to the next port, which may be another program's.
    BARE_RTP: {"payload_type": "96", "rtpflags": "skip_rtcp", "packetsize": "1316"},
    "rtsp": {"rtsp_transport": "tcp", "timeout": "3000000"} | _DATAGRAMS,
    "mp4": {"strict": "unofficial"},  # for the boxes of 360 and stereo video
}
_OPTIONS_BY_SCHEME: dict[str | None, dict[str, str]] = {
    **dict.fromkeys(("udp", "rtp", "srt"), _TIMEOUT | _DATAGRAMS),
    **dict.fromkeys(("tcp", "rtmp", "rtmps"), _TIMEOUT),
}


def kind_of(address: Address, bare_rtp: bool) -> str:
    """FFmpeg's name for the muxer."""
    if bare_rtp:
        if address.scheme != "rtp":
            raise OutputError(f"bare RTP goes to rtp://HOST:PORT, not to {address}")
        return BARE_RTP
    if address.text in (DISCARD, PIPE):
        return DISCARD if address.text == DISCARD else "mpegts"
    if address.path is None:
        if address.scheme not in _BY_SCHEME:
            raise OutputError(f"a stream goes out by one of {', '.join(_BY_SCHEME)}")
        return _BY_SCHEME[address.scheme]
    if address.path.suffix.lower() not in BY_SUFFIX:
        raise OutputError(f"{address} must end in one of {', '.join(BY_SUFFIX)}")
    return BY_SUFFIX[address.path.suffix.lower()]


def muxer_options(
    kind: str, scheme: str | None, tracks: list[Any], *, is_eager: bool, keeps_any_tag: bool
) -> dict[str, str]:
    """An eager muxer holds nothing back for a sparse track, and a kill loses little of it."""
    options = _OPTIONS.get(kind, {}) | _OPTIONS_BY_SCHEME.get(scheme, {})
    flags = ["use_metadata_tags"] * keeps_any_tag
    if is_eager:
        options |= {"max_interleave_delta": "1", "flush_packets": "1", "max_delay": "0"}
        if kind == "rtp_mpegts" and tracks:
            options["max_interleave_delta"] = "500000"  # RTP has one clock for all the tracks
        if kind in MATROSKA:
            options["cluster_time_limit"] = "1000"
        # With a late header, the muxer does not convert a transport stream's AAC.
        has_aac = any(track.name == "aac" for track in tracks)
        flags += ["frag_keyframe"] if has_aac else ["frag_keyframe", "delay_moov"]
    return options | ({"movflags": "+".join(flags)} if flags and kind in ISO else {})


def can_hold(kind: str, track: Any, source_container: str) -> bool:
    """Whether a reader would find the track again, with its type."""
    if kind.endswith("mpegts"):
        # The type of an MP4's data track is in a box that a transport stream has no place for.
        is_boxed = track.type == "data" and source_container.startswith("mov")
        return track.name in _IN_TRANSPORT_STREAMS and not is_boxed
    if kind in ("rtsp", BARE_RTP):
        return kind == "rtsp" and track.type == "audio"  # its muxer connects as soon as it starts

    def fill(container: Any) -> None:
        copy = copy_of(track, container)
        if track.type == "data":
            packet = av.Packet(bytes(8))
            packet.stream, packet.time_base, packet.pts, packet.dts = copy, track.time_base, 0, 0
            container.mux(packet)

    written = _trial(kind, {}, fill)
    if written is not None and track.type == "data" and kind in ISO:
        return b"gpmd" in written  # GoPro's is the only kind that FFmpeg describes
    return written is not None


def check_codec(kind: str, video: Any) -> None:
    """Raises ValueError unless the muxer takes this encoder's stream."""
    if kind not in (DISCARD, *JOINABLE) and _trial(kind, {}, lambda c: copy_of(video, c)) is None:
        raise ValueError(f"{kind} does not take {video.name}")


def lost_tags(
    kind: str, options: dict[str, str], tags: dict[str, str], video_tags: dict[str, str]
) -> list[str]:
    """The names of those that do not come back from a small file of that kind."""

    def fill(container: Any) -> None:
        video = container.add_stream("libvpx-vp9" if kind == "webm" else "libx264", 25)
        video.codec_context.width = video.codec_context.height = 16
        container.metadata.update(tags)
        video.metadata.update(video_tags)
        container.mux(video.encode(av.VideoFrame(16, 16)) + video.encode())

    found: set[str] = set()
    is_file = kind in BY_SUFFIX.values() and kind != "mpegts"
    if is_file and (tags or video_tags) and (written := _trial(kind, options, fill)):
        with av.open(io.BytesIO(written), "r", **ANY_METADATA) as container:
            found = {name.lower() for name in container.metadata | container.streams[0].metadata}
    return [name for name in tags | video_tags if name.lower() not in found]


def _trial(kind: str, options: dict[str, str], fill: Callable[[Any], object]) -> bytes | None:
    file = io.BytesIO()
    try:
        with av.open(file, "w", kind, container_options=options) as container:
            fill(container)
            container.start_encoding()
    except (av.FFmpegError, ValueError):
        return None
    return file.getvalue()
