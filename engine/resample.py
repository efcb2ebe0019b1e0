"""Bicubic resampling: the baseline that an upscaler must beat, and how test inputs are made."""

import numpy as np
from PIL import Image

from rs_engine.pixels import Pixels


def bicubic(picture: Pixels, height: int, width: int) -> Pixels:
    """For 8-bit grey or RGB. Antialiased when it shrinks."""
    resized = Image.fromarray(picture.squeeze()).resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(resized).reshape(height, width, *picture.shape[2:])
