"""Scores a generator on the ground that was kept apart."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rs_engine.pictures.clouds import Confusion
from rs_engine.pictures.metrics import invented_stripe, mean_shift, psnr
from rs_engine.pictures.patterns import as_bytes, plain_grain
from rs_engine.pictures.resample import bicubic
from rs_engine.pixels import Pixels
from rs_engine.selection.drift import IDENTICAL
from rs_export.generators.base import Generator
from rs_export.training.hardware import Hardware
from rs_export.training.samples import Samples

_BATCH = 8
_SHIFT_ALLOWANCE, _STRIPE_ALLOWANCE = 0.02, 0.5  # levels


@dataclass(frozen=True)
class Scored:
    """One validation's result. `score` is an upscaler's mean PSNR, or a cloud model's IoU."""

    score: float
    outputs: Pixels  # 8-bit, bands last
    summary: str
    shift: float = 0  # of local means, in levels
    stripe: float = 0


class Validation:
    """The fixed validation pairs, and what a generator makes of them."""

    def __init__(self, samples: Samples, clouds: bool, hardware: Hardware) -> None:
        self._inputs, truths = samples.validation()
        self._clouds, self._hardware, self._kinds = clouds, hardware, samples.kinds
        self.metric = "iou" if clouds else "psnr"
        # The most that the adversarial stage may cost.
        self.allowance = 0.002 if clouds else 0.05
        self.truths = truths.permute(0, 2, 3, 1).numpy()
        size = self.truths.shape[1:3]
        self.enlarged = np.stack(
            [bicubic(x.numpy(), *size) for x in self._inputs.permute(0, 2, 3, 1)]
        )

    def run(self, generator: Generator) -> Scored:
        outputs = self._draw(generator, self._inputs)
        if self._clouds:
            return self._score_masks(outputs)
        scores = self._psnrs(outputs)
        gains = scores - self._psnrs(self.enlarged)
        grain = torch.from_numpy(np.stack(list(plain_grain(seed=1)))).permute(0, 3, 1, 2)
        stripe = max(invented_stripe(x, generator.scale) for x in self._draw(generator, grain))
        pairs = zip(self._inputs.permute(0, 2, 3, 1).numpy(), outputs, strict=True)
        shift = np.mean([mean_shift(*pair) for pair in pairs])
        by_kind = ", ".join(f"{kind} {gains[part].mean():+.2f}" for kind, part in self._parts())
        summary = (
            f"PSNR {scores.mean():.2f} dB ({gains.mean():+.3f} over bicubic: {by_kind}), "
            f"invented stripe {stripe:.1f}, shift {shift:.2f}"
        )
        return Scored(float(scores.mean()), outputs, summary, float(shift), stripe)

    def is_as_faithful(self, after: Scored, before: Scored) -> bool:
        """Whether its score, its shift and its invented stripe are each within their allowance."""
        return (
            after.score >= before.score - self.allowance
            and after.shift <= before.shift + _SHIFT_ALLOWANCE
            and after.stripe <= before.stripe + _STRIPE_ALLOWANCE
        )

    @torch.no_grad()
    def _draw(self, generator: Generator, inputs: Tensor) -> Pixels:
        with self._hardware.autocast():
            parts = [generator(self._hardware.place(part)) for part in torch.split(inputs, _BATCH)]
        return as_bytes(torch.cat(parts).float().nan_to_num().permute(0, 2, 3, 1).cpu().numpy())

    def _parts(self) -> list[tuple[str, slice]]:
        return [(kind, np.s_[i :: len(self._kinds)]) for i, kind in enumerate(self._kinds)]

    def _psnrs(self, outputs: Pixels) -> Pixels:
        pairs = zip(outputs, self.truths, strict=True)
        return np.array([min(IDENTICAL, psnr(*pair, border=4)) for pair in pairs])

    def _score_masks(self, outputs: Pixels) -> Scored:
        def iou(part: slice = np.s_[:], band: int = 0) -> float:
            found, truths = outputs[part, ..., band], self.truths[part, ..., band]
            return Confusion.between(found > 127, truths > 127).iou

        by_kind = ", ".join(f"{kind} {iou(part):.2f}" for kind, part in self._parts())
        shadows = f", shadows {iou(band=1):.3f}" if outputs.shape[3] > 1 else ""
        return Scored(iou(), outputs, f"IoU {iou():.3f} ({by_kind}){shadows}")
