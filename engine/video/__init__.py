"""Video through the engine, with its sound and telemetry in step."""

from rs_engine.video.monitor import Upscaled
from rs_engine.video.sink import Sink
from rs_engine.video.stream import Stream, StreamStats
from rs_engine.video.writer import SinkStats

__all__ = ["Sink", "SinkStats", "Stream", "StreamStats", "Upscaled"]
