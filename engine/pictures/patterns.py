"""Generated pictures, for measuring a model where no imagery is at hand."""

from collections.abc import Iterator

import numpy as np

from rs_engine.pixels import Pixels


def texture(height: int, width: int, bands: int = 3, seed: int = 0) -> Pixels:
    """Float32 in [0, 1]: hard-edged blocks of many sizes, like fields and roofs."""
    random = np.random.default_rng(seed)
    picture = np.full((height, width, bands), 0.5)
    for size in (1, 2, 3, 7, 13, 29, 61):
        cells = (height // size + 1, width // size + 1)
        blocks = random.normal(0, 0.07, (*cells, 1)) + random.normal(0, 0.025, (*cells, bands))
        picture += blocks.repeat(size, 0).repeat(size, 1)[:height, :width]
    return picture.clip(0, 1).astype(np.float32)


def generated_tiles(
    count: int, height: int, width: int, bands: int, seed: int = 0
) -> Iterator[Pixels]:
    """8-bit textures, softened as a lens would soften them."""
    for i in range(count):
        sharp = texture(2 * height + 1, 2 * width + 1, bands, seed + i)
        rows = sharp[:-2:2] + sharp[1::2] + sharp[2::2]
        yield as_bytes((rows[:, :-2:2] + rows[:, 1::2] + rows[:, 2::2]) / 9)


def plain_grain(seed: int = 0, side: int = 48) -> Iterator[Pixels]:
    """8-bit bare ground, concrete and water: texture with no edge or pattern in it."""
    random, frequency = np.random.default_rng(seed), np.fft.fftfreq(side)
    radius_squared = frequency[:, None] ** 2 + frequency**2
    for colour in ((175, 165, 160), (115, 100, 75), (45, 65, 90)):
        for blur, strength in ((0.4, 4), (0.5, 8), (0.8, 8), (0.6, 14)):
            gaussian = np.exp(-2 * (np.pi * blur) ** 2 * radius_squared)
            grain = np.fft.ifft2(np.fft.fft2(random.normal(size=(side, side))) * gaussian).real
            yield as_bytes((colour + strength * grain[..., None] / grain.std()) / 255)


def as_bytes(picture: Pixels) -> Pixels:
    """[0, 1] to 8 bits."""
    return np.asarray(np.rint(picture.clip(0, 1) * 255), np.uint8)
