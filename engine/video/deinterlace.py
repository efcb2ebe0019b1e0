"""Makes interlaced video whole frames, one for one. The network would sharpen its combing."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import av
from av.filter import Graph

from rs_engine.video.source import Frame, Item


def deinterlaced(items: Iterable[Item]) -> Iterator[Item]:
    graph, held, form = None, list[Frame](), None

    def ready(graph: Graph) -> Iterator[Frame]:
        with suppress(av.BlockingIOError, av.EOFError):
            while held:
                picture, frame = graph.vpull(), held.pop(0)
                for timing in ("pts", "time_base", "duration"):
                    setattr(picture, timing, getattr(frame.picture, timing))
                yield replace(frame, picture=picture)

    for item in items:
        if not isinstance(item, Frame):
            yield item
            continue
        picture = item.picture
        if graph and form != (picture.width, picture.height, picture.format.name):
            graph.vpush(None)
            yield from ready(graph)
            graph = None
        if graph is None and picture.interlaced_frame:
            graph, form = _new_graph(picture), (picture.width, picture.height, picture.format.name)
        if graph is None:
            yield item
            continue
        held.append(item)
        graph.vpush(picture)
        yield from ready(graph)
    if graph:
        graph.vpush(None)
        yield from ready(graph)


def _new_graph(like: av.VideoFrame) -> Graph:
    graph = Graph()
    facts = f"video_size={like.width}x{like.height}:pix_fmt={like.format.name}"
    facts += f":time_base={like.time_base}:colorspace={like.colorspace}:range={like.color_range}"
    graph.link_nodes(
        graph.add("buffer", facts),
        graph.add("bwdif", "mode=send_frame:deint=interlaced"),
        graph.add("buffersink"),
    ).configure()
    return graph
