"""The pixel stage's optimiser."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, optim

from rs_export.training.hardware import has_bf16

_DECAY, _MOMENTUM = 0.02, 0.95
_NARROWEST = 8  # a layer with fewer inputs or outputs is an image's way in or out
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.775, 2.0315), 5  # Muon's published quintic
_ADAM_RMS = 0.2  # of an update


class ConvMuon(optim.Optimizer):
    """Muon for the hidden convolutions, each taken as a matrix, and AdamW for all the rest.

    Both take the same learning rate. Kernels of one shape are updated as one batch: torch's own
    Muon takes them singly, which is ten thousand launches a step for an RRDB.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        parameters = list(parameters)
        super().__init__(parameters, {"lr": 0.0})
        self._alike: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for kernel in filter(_is_hidden, parameters):
            self._alike[kernel.shape].append(kernel)
        rest = [p for p in parameters if not _is_hidden(p)]
        self._adam = optim.AdamW(rest, betas=(0.9, 0.99), weight_decay=_DECAY, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        rate = self._adam.param_groups[0]["lr"] = self.param_groups[0]["lr"]
        for kernels in self._alike.values():
            self._muon(kernels, rate)
        self._adam.step()

    def state_dict(self) -> dict[str, Any]:
        return {"muon": super().state_dict(), "adam": self._adam.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict["muon"])
        self._adam.load_state_dict(state_dict["adam"])

    def _muon(self, kernels: list[Tensor], rate: float) -> None:
        gradients = torch.stack(
            [torch.zeros_like(k) if k.grad is None else k.grad for k in kernels]
        )
        gradients = gradients.movedim(2, 4).contiguous()  # channels last, as the kernels are
        momenta = self.state[kernels[0]].setdefault("momenta", torch.zeros_like(gradients))
        momenta.lerp_(gradients, 1 - _MOMENTUM)
        matrices = gradients.lerp(momenta, _MOMENTUM).flatten(2)
        updates = _orthogonalised(matrices).float().reshape(gradients.shape).movedim(4, 2)
        size = rate * _ADAM_RMS * max(matrices.shape[1:]) ** 0.5
        torch._foreach_mul_(kernels, 1 - rate * _DECAY)
        torch._foreach_sub_(kernels, updates.unbind(), alpha=size)


def _is_hidden(parameter: Tensor) -> bool:
    return parameter.ndim == 4 and min(parameter.shape[:2]) >= _NARROWEST


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Each matrix with its singular values brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ
    x: Tensor = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = x.bfloat16() if has_bf16(x.device) else x
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
