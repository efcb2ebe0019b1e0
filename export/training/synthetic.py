"""Generated truths, for what real imagery teaches too seldom. Each is 8-bit RGB."""

import cv2
import numpy as np

from rs_engine.pixels import Pixels


def grain(side: int, random: np.random.Generator) -> Pixels:
    """Texture with no structure, so that the network learns to draw none into it."""
    noise = random.standard_normal((side, side), np.float32)
    layers = (cv2.GaussianBlur(noise, (0, 0), blur) for blur in random.uniform(0.5, 4, 2))
    texture = np.sum([random.random() * layer / layer.std() for layer in layers], axis=0)
    colour = random.uniform(30, 220) + random.normal(0, 18, 3)
    picture: Pixels = colour + random.uniform(2, 20) * texture[..., None]
    return picture.clip(0, 255).astype(np.uint8)


def with_thin_lines(ground: Pixels, random: np.random.Generator) -> Pixels:
    """Straight wires, kerbs and markings at any angle, which must not come out as staircases."""
    side = len(ground)
    across, down = np.meshgrid(*[np.arange(side, dtype=np.float32)] * 2)
    picture = ground.astype(np.float32)
    for _ in range(random.integers(1, 4)):
        angle, (x, y) = random.uniform(0, np.pi), random.uniform(0.1, 0.9, 2) * side
        distance = np.abs((across - x) * np.cos(angle) + (down - y) * np.sin(angle))
        half_width, softness = random.uniform(0.4, 2.5), random.uniform(1, 2.5)
        cover = ((half_width - distance) / softness + 0.5).clip(0, 1)[..., None]
        picture += cover * (random.uniform(0, 255) + random.normal(0, 10, 3) - picture)
    return np.rint(picture).clip(0, 255).astype(np.uint8)
