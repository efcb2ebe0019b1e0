"""Scores cloud models against labelled masks, beside Otsu's threshold."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from skimage.filters import threshold_otsu

from rs_bench.pictures import pictures_in, read_truth
from rs_bench.quality.scores import Scores
from rs_engine import Engine
from rs_engine.errors import InputError
from rs_engine.files.read.labels import labelled_images
from rs_engine.files.read.scene import open_scene
from rs_engine.pictures.clouds import CLOUD, Confusion
from rs_engine.pictures.gaps import filled
from rs_engine.pictures.patterns import as_bytes
from rs_engine.pipeline.pipeline import Progress
from rs_engine.pixels import Pixels

_MOST_PIXELS = 1 << 27  # in one scene, which is held whole


class CloudJudge:
    """Figures are pooled over all labelled pixels. `clear` holds pictures with no cloud."""

    def __init__(self, data: Path, clear: Path | None) -> None:
        self._labelled, self._clear = labelled_images(data), pictures_in(clear) if clear else []
        self.scores = Scores(str(data), len(self._labelled))
        self._add("Otsu", otsu, lambda _: None)

    def add(self, name: str, engine: Engine, progress: Progress) -> None:
        if engine.info.task != "clouds":
            raise InputError(f"{name} is not a cloud model, as the first model is")
        self._add(name, lambda picture: engine(picture) == CLOUD, progress)

    def _add(self, name: str, find: Callable[[Pixels], Pixels], progress: Progress) -> None:
        given = viewed = clear = Confusion()
        for done, (image, mask) in enumerate(self._labelled.items()):
            picture, valid = _read(image)
            labels, labelled = mask.read((len(picture), picture.shape[1]))
            truth, counted = labels == CLOUD, valid & labelled
            given += Confusion.between(find(picture)[counted], truth[counted])
            viewed += Confusion.between(find(stretched(picture))[counted], truth[counted])
            progress((done + 1) / len(self._labelled))
        for path in self._clear:
            cloud = find(read_truth(path, 1))
            clear += Confusion.between(cloud, np.zeros_like(cloud))
        self.scores.rows[name] = {
            "IoU": given.iou,
            "recognition rate": given.recognition_rate,
            "precision": given.precision,
            "false-detection rate": given.false_detection_rate,
            "miss rate": given.miss_rate,
            "IoU stretched": viewed.iou,
            **({"called cloud in clear": clear.false_detection_rate} if self._clear else {}),
        }


def otsu(picture: Pixels) -> Pixels:
    grey = np.rint(picture.mean(axis=2)).astype(np.uint8)
    return np.asarray(grey > threshold_otsu(grey))  # type: ignore[no-untyped-call]


def stretched(picture: Pixels) -> Pixels:
    """Each band from its 2nd to its 98th percentile, as QGIS shows a scene."""
    black, white = np.percentile(picture, [2, 98], axis=(0, 1)).astype(np.float32)
    return as_bytes((picture - black) / np.maximum(white - black, 1))


def _read(path: Path) -> tuple[Pixels, Pixels]:
    with open_scene(path) as scene:
        if scene.height * scene.width > _MOST_PIXELS:
            raise InputError(f"{path} is over {_MOST_PIXELS / 1e6:.0f} MP: score it in parts")
        pixels, valid = scene.read_bytes()
    pixels = pixels[..., : len(scene.visible)]
    return pixels if valid.all() else filled(pixels, valid[..., None]), valid
