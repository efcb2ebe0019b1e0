"""Times one model through each way that users call it, on inputs made for the purpose."""

import shutil
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from pathlib import Path
from statistics import fmean

import numpy as np
import rasterio
from PIL import Image

from rs_bench import file_costs
from rs_bench.speed.frames import mosaic
from rs_bench.speed.results import Timing, Timings
from rs_bench.speed.timing import Timer, intervals, steady_state, wall_clock
from rs_bench.subject import Subject
from rs_engine import Engine
from rs_engine.config import Precision
from rs_engine.errors import BackendError
from rs_engine.pixels import Pixels
from rs_engine.system.libraries import installed

_CHIP_SIDES = (48, 160)
_CHIPS, _FEWEST_FRAMES, _MOST_FRAMES = 200, 3, 240
_LARGEST_VIDEO, _LARGEST_REPLAY = 1920 * 1080, 10**7


class Tour:
    """A command's time is its whole process's, with a warm cache. `folder` is for its files."""

    def __init__(
        self,
        subject: Subject,
        precision: Precision,
        data: Path | None,
        folder: Path,
        seconds: float,
    ) -> None:
        self._subject, self._precision, self._folder = subject, precision, folder
        self._data, self._seconds = data, seconds
        self._options = ("--model", subject.source(precision), "--precision", precision)
        with subject.engine("auto", precision) as engine:
            self._info, self.timings = engine.info, Timings(str(engine))
        if self._info.bands != 3:
            raise BackendError("photos and video need a model that takes RGB")

    def at_size(self, width: int, height: int) -> None:
        frame, size = mosaic(height, width, 3, self._data), f"{width} x {height}"
        with self._subject.engine("auto", self._precision) as engine:
            for name, timer in _calls(engine, frame):
                seconds = fmean(steady_state(timer, self._seconds))
                self._note(f"Engine {name}", size, seconds, width * height)
        Image.fromarray(frame).save(self._folder / "photo.jpg", quality=92)
        _write_geotiff(self._folder / "scene.tif", frame)
        photo = "out.jpg" if self._info.task == "upscale" else "out.png"
        self._infer(f"{size} JPEG", width * height, "photo.jpg", photo)
        self._infer(f"{size} GeoTIFF", width * height, "scene.tif", "out.tif")
        if self._info.task == "upscale" and width * height <= _LARGEST_REPLAY:
            self._file_costs(f"{size} COG, in core-seconds", width * height)
        if self._info.task == "upscale" and width * height <= _LARGEST_VIDEO:
            self._stream(frame, int(np.clip(self._seconds / seconds, _FEWEST_FRAMES, _MOST_FRAMES)))

    def chips(self) -> None:
        """No two of one size."""
        (folder := self._folder / "chips").mkdir()
        least, most = _CHIP_SIDES
        ground, side = mosaic(4 * most, 4 * most, 3, self._data), most - least
        picks = np.random.default_rng(0).choice(side**2, _CHIPS if self._seconds else 2, False)
        sizes = np.add(np.divmod(picks, side), least).T
        for i, (height, width) in enumerate(sizes):
            _write_geotiff(folder / f"{i}.tif", ground[i : i + height, i : i + width])
        self._infer(f"{len(sizes)} mixed chips", int(sizes.prod(1).sum()), "chips", "out")

    def tools(self, tiles: Path | None) -> None:
        checkpoint, onnx = self._subject.checkpoint, self._subject.onnx.absolute()
        if checkpoint:
            weights = ("--weights", checkpoint.absolute())
            self._command("rs-export", "", 0, "rs_export.cli", *weights, "-o", "out.onnx")
        if tiles is None:
            self.timings.skipped["rs-build"] = "it needs --tiles"
            return
        imagery = ("--precision", "int8", "--tiles", tiles.absolute())
        self._command("rs-build", "INT8", 0, "rs_calib.cli", onnx, *imagery, "-o", "out.int8.onnx")

    def _infer(self, what: str, pixels: int, source: str, target: str) -> None:
        self._command(
            "rs-infer", what, pixels, "rs_engine.cli.infer", source, target, *self._options
        )
        shutil.rmtree(self._folder / target, ignore_errors=True)
        (self._folder / target).unlink(missing_ok=True)

    def _file_costs(self, what: str, pixels: int) -> None:
        files = self._folder / "scene.tif", self._folder / "out.tif"
        with self._subject.engine("auto", self._precision) as engine:
            seconds = file_costs.beside_the_network(engine, *files)
        self._note("A job with no network", what, seconds, pixels)
        self._note("GDAL's cubic", what, file_costs.gdal_cubic(*files, self._info.scale), pixels)
        files[1].unlink()

    def _stream(self, frame: Pixels, count: int) -> None:
        if not installed("av"):
            self.timings.skipped["rs-stream"] = "it needs the video extra"
            return
        frame = frame[: len(frame) // 2 * 2, : frame.shape[1] // 2 * 2]
        _write_video(self._folder / "clip.mp4", frame, count)
        what = f"{count} frames of {frame.shape[1]} x {len(frame)}"
        files = ("clip.mp4", "out.mp4", "--overwrite", *self._options)
        self._command("rs-stream", what, count * frame[..., 0].size, "rs_engine.cli.stream", *files)

    def _command(self, name: str, what: str, pixels: int, module: str, *words: object) -> None:
        command = [
            sys.executable,
            "-c",
            f"from {module} import main; main()",
            *map(str, words),
        ]
        began = time.perf_counter()
        done = subprocess.run(
            command, cwd=self._folder, capture_output=True, text=True, check=False
        )
        if done.returncode:
            self.timings.skipped[f"{name} {what}".strip()] = done.stderr.strip().rpartition("\n")[2]
        else:
            self._note(name, what, time.perf_counter() - began, pixels)

    def _note(self, interface: str, what: str, seconds: float, pixels: int) -> None:
        self.timings.rows.append(Timing(interface, what, seconds, pixels / seconds / 1e6 or None))


def _calls(engine: Engine, frame: Pixels) -> Iterator[tuple[str, Timer]]:
    def submitted(count: int) -> Iterator[Pixels]:
        futures = deque(engine.submit(frame) for _ in range(min(count, engine.runner.depth + 1)))
        for left in range(count - len(futures), -len(futures), -1):
            yield futures.popleft().result()
            futures.extend(engine.submit(frame) for _ in range(left > 0))

    def timed(results: Callable[[int], Iterator[Pixels]], count: int) -> list[float]:
        return intervals(results(count))

    engine.warmup(*frame.shape[:2])
    yield "call", wall_clock(lambda: engine(frame))
    yield "map", partial(timed, lambda count: engine.map(repeat(frame, count)))
    yield "submit", partial(timed, submitted)


def _write_geotiff(path: Path, pixels: Pixels) -> None:
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.1, 0, 5e5, 0, -0.1, 5e6)}
    layout = {"tiled": True, "compress": "deflate", "dtype": "uint8"}
    with rasterio.open(path, "w", "GTiff", *pixels.shape[1::-1], 3, **place, **layout) as raster:
        raster.write(pixels.transpose(2, 0, 1))


def _write_video(path: Path, frame: Pixels, count: int) -> None:
    """The frame, drifting sideways."""
    import av

    with av.open(path, "w") as file:
        track = file.add_stream("libx264", 30, {"preset": "ultrafast"})
        assert isinstance(track, av.VideoStream)
        track.codec_context.height, track.codec_context.width = frame.shape[:2]
        for i in range(count):
            file.mux(track.encode(av.VideoFrame.from_ndarray(np.roll(frame, 2 * i, axis=1))))
        file.mux(track.encode())
