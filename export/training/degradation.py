"""Makes a network's input from the truth: clean, from a camera, or from a video downlink.

Each takes and gives 8-bit RGB.
"""

from collections.abc import Callable
from typing import TypeAlias

import cv2
import numpy as np

from rs_engine.pictures.compression import through_h264, through_jpeg
from rs_engine.pictures.resample import bicubic
from rs_engine.pixels import Pixels

Degradation: TypeAlias = Callable[[Pixels, int, np.random.Generator], Pixels]

_BLUR, _MOST_NOISE, _JPEG_QUALITY, _H264_QP = (0.2, 1.8), 3.0, (75, 99), (20, 37)
_SHARPENED_SHARE, _JPEG_SHARE = 0.15, 0.75


def clean(truth: Pixels, scale: int, _: np.random.Generator) -> Pixels:
    """An antialiased bicubic reduction."""
    return bicubic(truth, len(truth) // scale, truth.shape[1] // scale)


def camera(truth: Pixels, scale: int, random: np.random.Generator) -> Pixels:
    """Lens, sensor, noise, sharpening and JPEG, in that order."""
    blur = random.uniform(*_BLUR)
    blurred = cv2.GaussianBlur(truth.astype(np.float32), (0, 0), blur)
    sensed = cv2.resize(blurred, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
    noise_shape = (*sensed.shape[:2], random.choice([1, 3]))
    sensed = sensed + random.normal(0, random.uniform(0, _MOST_NOISE), noise_shape)
    if random.random() < _SHARPENED_SHARE:
        sensed += random.uniform(0, blur / 2) * (sensed - cv2.GaussianBlur(sensed, (0, 0), 0.8))
    pixels: Pixels = np.rint(sensed).clip(0, 255).astype(np.uint8)
    if random.random() > _JPEG_SHARE:
        return pixels
    return through_jpeg(pixels, int(random.integers(*_JPEG_QUALITY)), int(random.integers(3)))


def link(truth: Pixels, scale: int, random: np.random.Generator) -> Pixels:
    """A clean reduction, sent as an H.264 key frame in 4:2:0."""
    return through_h264(clean(truth, scale, random), int(random.integers(*_H264_QP)))


DEGRADATIONS: dict[str, Degradation] = {"clean": clean, "camera": camera, "link": link}
