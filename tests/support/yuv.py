"""4:2:0 frames, converted in float64 straight from the standards' formulas."""

import numpy as np

RED_AND_BLUE = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


def from_rgb(rgb, pixel_format="nv12", matrix="bt709", full_range=False, chroma_location="left"):
    (kr, kb), (r, g, b) = RED_AND_BLUE[matrix], np.moveaxis(rgb / 255, 2, 0)
    y = kr * r + (1 - kr - kb) * g + kb * b
    uv = np.dstack([(b - y) / (1 - kb), (r - y) / (1 - kr)]) / 2
    y, uv = (255 * y, 255 * uv + 128) if full_range else (219 * y + 16, 224 * uv + 128)
    uv = (uv[::2] + uv[1::2]) / 2
    uv = uv[:, ::2] if chroma_location == "left" else (uv[:, ::2] + uv[:, 1::2]) / 2
    uv = uv if pixel_format == "nv12" else np.moveaxis(uv, 2, 0)
    return np.rint(np.vstack([y, uv.reshape(-1, y.shape[1])])).clip(0, 255).astype(np.uint8)


def to_rgb(frame, pixel_format="nv12", matrix="bt709", full_range=False, chroma_location="left"):
    (kr, kb), (y, uv) = RED_AND_BLUE[matrix], np.split(frame.astype(float), [len(frame) // 3 * 2])
    height, width = y.shape
    if pixel_format == "nv12":
        uv = np.moveaxis(uv.reshape(height // 2, -1, 2), 2, 0)
    uv = uv.reshape(2, height // 2, -1)
    for axis, size, first in ((1, height, 0.5), (2, width, 0.5 * (chroma_location != "left"))):
        places = np.arange(size), np.arange(first, size, 2)
        uv = np.apply_along_axis(lambda line, at=places: np.interp(*at, line), axis, uv)
    y, (u, v) = (y / 255, (uv - 128) / 255) if full_range else ((y - 16) / 219, (uv - 128) / 224)
    r, b = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    return 255 * np.dstack([r, (y - kr * r - kb * b) / (1 - kr - kb), b]).clip(0, 1)


def through_rgb(upscale, frame, **look):
    """`upscale` takes and gives RGB levels."""
    return from_rgb(upscale(np.rint(to_rgb(frame, **look)).astype(np.uint8)), **look)
