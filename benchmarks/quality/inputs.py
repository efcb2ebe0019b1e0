"""The three fixed ways in which a sample is reduced, and the plain ways of enlarging it again."""

from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from rs_bench.quality.samples import Sample
from rs_engine.pictures.compression import through_h264, through_jpeg
from rs_engine.pictures.resample import cells
from rs_engine.pipeline.pipeline import band_groups
from rs_engine.pixels import Pixels

RESAMPLERS = {"bicubic": Image.Resampling.BICUBIC, "Lanczos": Image.Resampling.LANCZOS}

_LENS_BLUR, _NOISE, _JPEG_QUALITY, _H264_QP = 0.2, 2.0, 90, 30  # the blur is in input pixels


def resampled(sample: Sample, pixels: Pixels, factor: float, how: str = "bicubic") -> Pixels:
    size = round(pixels.shape[1] * factor), round(pixels.shape[0] * factor)
    source = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
    bands = (
        Image.fromarray(band).resize(size, RESAMPLERS[how]) for band in np.moveaxis(source, 2, 0)
    )
    result = np.dstack([np.asarray(band) for band in bands])
    return result if result.dtype == np.uint8 else sample.in_its_dtype(result)


def clean(sample: Sample, scale: int) -> Pixels:
    """An antialiased bicubic reduction."""
    return resampled(sample, sample.pixels, 1 / scale)


def camera(sample: Sample, scale: int) -> Pixels:
    """A sharp lens, square photosites, a little noise, and the camera's JPEG."""
    blur = _LENS_BLUR * scale
    seen = cells(gaussian_filter(sample.levels(sample.pixels), (blur, blur, 0)), scale).mean((1, 3))
    seen += np.random.default_rng(0).normal(0, _NOISE, (*seen.shape[:2], 1))
    return _coded(sample, seen, lambda rgb: through_jpeg(rgb, _JPEG_QUALITY, subsampling=1))


def link(sample: Sample, scale: int) -> Pixels:
    """A frame from a video downlink."""
    return _coded(
        sample, sample.levels(clean(sample, scale)), lambda rgb: through_h264(rgb, _H264_QP)
    )


KINDS = {"clean": clean, "camera": camera, "link": link}


def _coded(sample: Sample, levels: Pixels, codec: Callable[[Pixels], Pixels]) -> Pixels:
    """Pixels after an 8-bit codec, which takes other bands as grey. What 8 bits clip is kept."""
    whole = np.rint(levels).clip(0, 255).astype(np.uint8)
    groups = [whole[..., : sample.visible], *band_groups(whole[..., sample.visible :], 1)]
    coded = [codec(g.repeat(3 // g.shape[2], 2))[..., : g.shape[2]] for g in groups]
    return sample.units(np.dstack(coded) + (levels - levels.clip(0, 255)))
