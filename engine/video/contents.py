"""Decides what each sink carries. What it cannot is refused or named before anything is written."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import av

from rs_engine.errors import OutputError
from rs_engine.video import containers
from rs_engine.video.address import DISCARD, ffmpeg_errors_as
from rs_engine.video.colour import Colour
from rs_engine.video.containers import BARE_RTP, BY_SUFFIX, ISO, MATROSKA
from rs_engine.video.encoders import (
    HDR10_WRITERS,
    SOFTWARE,
    Encoder,
    Encoding,
    choose_encoder,
    encoders_of,
    layouts_listed,
)
from rs_engine.video.side_data import DOLBY_VISION, HDR10, OF_THE_STREAM, ROTATION, SideData
from rs_engine.video.sidecars import Sidecars
from rs_engine.video.sink import Sink
from rs_engine.video.source import Source

_log = logging.getLogger(__name__)

_CODECS = {"webm": ("vp9",), "flv": ("h264",), BARE_RTP: ("h264",)}
_WITH_ALPHA = {"mov": ["prores_ks"], "matroska": ["ffv1"], "webm": ["libvpx-vp9"]}
_WITH_DEEP_GREY = {"matroska": ["ffv1"], "mov": ["png"], DISCARD: ["ffv1"]}  # both are lossless
# Tags of the container or the old encoding, and not of the footage.
_MECHANICAL = (
    *("encoder", "major_brand", "minor_version", "compatible_brands", "handler_name", "vendor_id"),
    *("duration", "bps", "number_of_", "_statistics_", "alpha_mode", "variant_bitrate"),
)


@dataclass(frozen=True)
class Contents:
    """All that one sink's muxer needs."""

    sink: Sink
    source: Source
    encoder: Encoder
    options: dict[str, str]  # the muxer's
    tracks: list[int]  # among the source's
    tags: dict[str, str]
    video_tags: dict[str, str]
    chapters: list[Any]
    side_data: SideData
    copies_source_stream: bool  # as the template of its video track, for the side data on it
    sidecars: Sidecars


class Planner:
    """Plans each sink of one run. Those that agree share an encoder."""

    def __init__(
        self, source: Source, colour: Colour, side_data: SideData, *, live: bool, is_whole: bool
    ) -> None:
        self._source, self._colour, self._side_data = source, colour, side_data
        self._live, self._is_whole = live, is_whole
        self._encoders: dict[tuple[str, str, float | None], Encoder] = {}

    def plan(self, sink: Sink) -> Contents:
        source, kind, left_out = self._source, sink.kind, list[str]()
        tracks, beside = self._tracks(sink, left_out)
        encoder = self._encoder(sink, left_out)
        with ffmpeg_errors_as(OutputError, f"cannot write {sink.address}"):
            containers.check_codec(kind, encoder.stream)
        sidecars = Sidecars(sink, source, beside)
        if sidecars.subtitles and not sink.path:
            left_out.append(sidecars.subtitles.name)

        tags, video_tags = _of_the_footage(source.tags), _of_the_footage(source.video_tags)
        options_for = partial(
            containers.muxer_options,
            kind,
            sink.address.scheme,
            [source.tracks[i] for i in tracks],
            is_eager=not source.is_file or sink.address.scheme is not None,
        )
        # An MP4's own boxes come first, since more readers know them than its free-form keys.
        choices = [options_for(keeps_any_tag=free) for free in (False, True)[: 1 + (kind in ISO)]]
        trials = [(containers.lost_tags(kind, each, tags, video_tags), each) for each in choices]
        lost, options = min(trials, key=lambda trial: len(trial[0]))
        left_out += [f"tag {name}" for name in lost]

        has_boxes = kind in ISO + MATROSKA
        chapters = source.chapters if has_boxes and not sink.segment else []
        left_out += ["chapters"] * (chapters != source.chapters)
        found = set(self._side_data.found)
        copies = kind in ("mp4", *MATROSKA) and self._codec_to_copy() == encoder.codec
        kept = OF_THE_STREAM if copies else set()
        kept = kept | (HDR10 if encoder.name in HDR10_WRITERS else set())
        left_out += sorted(found - kept - ({ROTATION} if has_boxes else set()))
        if (bits := av.VideoFormat(encoder.layout).components[0].bits) < self._colour.bits:
            left_out.append(f"lowest {self._colour.bits - bits} of {self._colour.bits} bits")
        if left_out and kind != DISCARD:
            _log.warning("%s: leaving out the %s", sink.address, ", ".join(left_out))
        return Contents(
            *(sink, source, encoder, options, tracks, tags, video_tags, chapters),
            *(self._side_data, copies, sidecars),
        )

    def _tracks(self, sink: Sink, left_out: list[str]) -> tuple[list[int], list[int]]:
        """Those that go in it, and those that go in files beside it."""
        inside, beside = list[int](), list[int]()
        for number, track in enumerate(self._source.tracks if sink.kind != DISCARD else ()):
            holds = partial(
                containers.can_hold, track=track, source_container=self._source.container_name
            )
            what = f"{track.type} track ({track.name or 'of an unknown kind'})"
            if holds(sink.kind):
                inside.append(number)
            elif sink.path and track.type == "data" and track.name != "klv":
                beside.append(number)
            elif sink.drop_unsupported or sink.bare_rtp:
                left_out.append(what)
            else:
                raise _refusal(sink, what, [end for end, kind in BY_SUFFIX.items() if holds(kind)])
        return inside, beside

    def _encoder(self, sink: Sink, left_out: list[str]) -> Encoder:
        colour, source, kind = self._colour, self._source, sink.kind
        names, alpha = self._candidates(sink), colour.has_alpha and kind != DISCARD
        if alpha:
            with_alpha = [sink.codec] if sink.codec else _WITH_ALPHA.get(kind, [])
            if alpha := kind in _WITH_ALPHA and _any_takes(with_alpha, colour.layouts(alpha=True)):
                names = with_alpha
            elif sink.drop_unsupported:
                left_out.append("alpha")
            else:
                raise _refusal(sink, "alpha", [".mov, .mkv or .webm"], sink.codec)
        layouts = colour.layouts(alpha=alpha)
        if colour.is_deep_grey and not _any_takes(names, layouts):
            raise OutputError(
                f"{sink.codec or sink.address} would lose the levels of {colour.bits}-bit grey: "
                "write a .mkv file with the codec ffv1"
            )
        encoding = Encoding(
            colour.output_size, source.rate, source.time_base, layouts, colour.tags, self._live
        )
        encoding = replace(
            encoding,
            megabits=sink.bitrate,
            pixel_shape=source.pixel_shape,
            has_centred_chroma=colour.has_centred_chroma,
            hdr10=self._side_data.hdr10,
        )
        name, layout = choose_encoder(encoding, names)
        if (key := (name, layout, sink.bitrate)) not in self._encoders:
            with ffmpeg_errors_as(OutputError, f"cannot open {name}"):
                self._encoders[key] = Encoder(encoding, name, layout)
        return self._encoders[key]

    def _candidates(self, sink: Sink) -> list[str]:
        if sink.codec:
            return [sink.codec]
        codecs: Sequence[str] = _CODECS.get(sink.kind, ("h264", "hevc"))
        first = _WITH_DEEP_GREY.get(sink.kind, []) if self._colour.is_deep_grey else []
        if (own := self._codec_to_copy()) in codecs:
            first = [*first, *encoders_of([own])]
        if any(self._side_data.hdr10) and "hevc" in codecs and not self._live:
            first = [*first, SOFTWARE["hevc"]]
        return list(dict.fromkeys([*first, *encoders_of(codecs)]))

    def _codec_to_copy(self) -> str:
        """The source's, if its stream has side data that is still true of the result."""
        found, video = set(self._side_data.found), self._source.video
        is_true = self._is_whole or not self._side_data.is_projected
        if video and found & OF_THE_STREAM and is_true and DOLBY_VISION not in found:
            return str(video.codec_context.codec.canonical_name)
        return ""


def _any_takes(names: Sequence[str], layouts: Sequence[str]) -> bool:
    for name in names:
        with suppress(ValueError):  # no such encoder
            if layouts_listed(name) & set(layouts):
                return True
    return False


def _refusal(sink: Sink, what: str, suffixes: list[str], codec: str | None = None) -> OutputError:
    advice = (
        f"write a {suffixes[0]} file{' with no --codec' * bool(codec)}, or " if suffixes else ""
    )
    return OutputError(
        f"{sink.address} cannot hold the source's {what}: {advice}pass --drop-unsupported"
    )


def _of_the_footage(tags: dict[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in tags.items()
        if not name.lower().startswith(_MECHANICAL) and (name, value) != ("language", "und")
    }
