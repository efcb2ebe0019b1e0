"""The pixel stage's optimiser."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, optim

_DECAY = 0.02
_NARROWEST = 8  # a layer with fewer inputs or outputs is an image's way in or out


class ConvMuon(optim.Optimizer):
    """Muon for the hidden convolutions, each taken as a matrix, and AdamW for all the rest.

    Both take the same learning rate.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        parameters = list(parameters)
        super().__init__(parameters, {"lr": 0.0})
        self._kernels = [p for p in parameters if _is_hidden(p)]
        for kernel in self._kernels:  # so that its matrix is a view of it
            kernel.data = kernel.data.contiguous(memory_format=torch.channels_last)
        self._matrices = [_as_matrix(kernel.detach()) for kernel in self._kernels]
        rest = [p for p in parameters if not _is_hidden(p)]
        self._parts: dict[str, optim.Optimizer] = {
            "muon": optim.Muon(self._matrices, weight_decay=_DECAY, adjust_lr_fn="match_rms_adamw"),
            "adam": optim.AdamW(rest, betas=(0.9, 0.99), weight_decay=_DECAY, fused=True),
        }

    def step(self, closure: Any = None) -> Any:
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for part in self._parts.values():
            part.param_groups[0]["lr"] = self.param_groups[0]["lr"]
            part.step()

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts.items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name, part in self._parts.items():
            part.load_state_dict(state_dict[name])


def _is_hidden(parameter: Tensor) -> bool:
    return parameter.ndim == 4 and min(parameter.shape[:2]) >= _NARROWEST


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).flatten(1)
