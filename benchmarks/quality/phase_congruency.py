"""Kovesi's phase congruency, with the settings that FSIM fixes: 4 scales and 4 orientations."""

from functools import lru_cache

import numpy as np
from scipy import fft

from rs_engine.pixels import Pixels

_WAVELENGTHS, _ORIENTATIONS = (6, 12, 24, 48), 4
_RADIAL_SPREAD, _ANGULAR_SPREAD = np.log(0.55), np.pi / _ORIENTATIONS / 1.2
_NOISE_DEVIATIONS, _NOISE_DISCOUNT = 2, 1.7
_TINY = 1e-4


def phase_congruency(picture: Pixels) -> Pixels:
    """From 0 to 1: how far the picture's frequencies agree in phase, as they do at an edge."""
    spectrum = fft.fft2(picture)
    energy, amplitude = np.zeros(picture.shape), np.full(picture.shape, 1e-12)
    for bank in _log_gabor_filters(*picture.shape):
        responses = fft.ifft2(spectrum * bank)
        total = responses.sum(0)
        turned = responses * np.conj(total) / (np.abs(total) + _TINY)
        agreement = (turned.real - np.abs(turned.imag)).sum(0)
        energy += np.maximum(agreement - _noise_threshold(responses[0], bank), 0)
        amplitude += np.abs(responses).sum(0)
    return np.asarray(energy / amplitude)


def _noise_threshold(finest: Pixels, bank: Pixels) -> float:
    """The finest scale is mostly noise, whose energy follows a Rayleigh distribution."""
    power = np.median(np.abs(finest) ** 2) / np.log(2) / np.sum(bank[0] ** 2)
    scale = np.sqrt(power * np.sum(fft.ifft2(bank.sum(0)).real ** 2) * finest.size)
    mean, deviation = scale * np.sqrt(np.pi / 2), scale * np.sqrt(2 - np.pi / 2)
    return float(mean + _NOISE_DEVIATIONS * deviation) / _NOISE_DISCOUNT


@lru_cache(maxsize=2)
def _log_gabor_filters(height: int, width: int) -> Pixels:
    """The filters' spectra, by orientation and scale."""
    y, x = (fft.fftfreq(n) * n / (n - n % 2) for n in (height, width))
    radius, angle = np.hypot(y[:, None], x), np.arctan2(-y[:, None], x)
    low_pass = 1 / (1 + (radius / 0.45) ** 30)
    radius[0, 0], low_pass[0, 0] = 1, 0
    radial = [
        low_pass * np.exp(-(np.log(radius * length) ** 2) / (2 * _RADIAL_SPREAD**2))
        for length in _WAVELENGTHS
    ]
    turns = np.arange(_ORIENTATIONS)[:, None, None] * np.pi / _ORIENTATIONS
    angular = np.exp(-(np.angle(np.exp(1j * (angle - turns))) ** 2) / (2 * _ANGULAR_SPREAD**2))
    return np.asarray(angular[:, None] * np.array(radial))
