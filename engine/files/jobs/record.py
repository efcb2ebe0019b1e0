"""The line in each output that says what made it, and by which a later run knows its own work."""

import hashlib
import re
from dataclasses import asdict
from pathlib import Path

from rs_engine.config import FileOptions
from rs_engine.errors import InputError
from rs_engine.files.jobs.requests import OpenModel
from rs_engine.files.read.gdal import open_raster
from rs_engine.files.read.scene import Scene

_JOB = re.compile(r"\bjob ([0-9a-f]{16})\b")


def job_key(scene: Scene, models: list[OpenModel], options: FileOptions) -> str:
    """Changes with the input, the models or the settings."""
    files = [(path.name, path.stat()) for path in scene.files]
    clip = options.clip and hashlib.sha256(Path(options.clip).read_bytes()).hexdigest()
    settings = asdict(options) | {"cloud_mask": None, "cloud_model": None, "clip": clip}
    return key_of(
        [(name, facts.st_size, facts.st_mtime_ns) for name, facts in files] or _layout(scene),
        re.split(r"[/\\]", scene.name)[-1],  # it names the subdataset
        [(model.digest, model.pipeline.info.scale) for model in models],
        settings,
    )


def _layout(scene: Scene) -> object:
    """What stands for the size and time of a file on a server."""
    raster, (rows, columns) = scene.raster, scene.raster.block_shapes[0]
    last = f"{(scene.width - 1) // columns}_{(scene.height - 1) // rows}"
    end = [raster.get_tag_item(f"BLOCK_{fact}_{last}", "TIFF", 1) for fact in ("OFFSET", "SIZE")]
    return scene.name, raster.shape, raster.transform[:6], raster.tags(), end


def key_of(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def record(model: OpenModel, key: str) -> str:
    name = model.name.encode("ascii", "backslashreplace").decode()
    precision = model.pipeline.runner.precision
    return f"rs-engine, model {name}, sha256 {model.digest[:16]}, {precision}, job {key}"


def recorded_key(path: Path) -> str | None:
    """None for a file that we did not make, or whose format has no place for it."""
    try:
        with open_raster(path) as raster:
            found = _JOB.findall(" ".join(raster.tags().values()))
    except InputError:
        return None
    return found[-1] if found else None
