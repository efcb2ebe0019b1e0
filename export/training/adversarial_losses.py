"""The adversarial objectives: what the critic lowers, and what the generator does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

Critic: TypeAlias = Callable[[Tensor], Tensor]


class CrossEntropy:
    """The plain GAN, with the generator's loss in the form that does not saturate."""

    def critic_loss(self, critic: Critic, real: Tensor, fake: Tensor) -> Tensor:
        return softplus(-critic(real)).mean() + softplus(critic(fake)).mean()

    def generator_loss(self, critic: Critic, fake: Tensor) -> Tensor:
        return softplus(-critic(fake)).mean()

    def constrain(self, critic: nn.Module) -> None:
        """Nothing bounds this critic's weights."""


@dataclass(frozen=True)
class Wasserstein:
    """The critic is kept smooth by clipping its weights, or by a penalty on its gradient."""

    clip: float | None = None
    penalty: float = 0

    def critic_loss(self, critic: Critic, real: Tensor, fake: Tensor) -> Tensor:
        loss = critic(fake).mean() - critic(real).mean()
        return loss + self.penalty * gradient_penalty(critic, real, fake) if self.penalty else loss

    def generator_loss(self, critic: Critic, fake: Tensor) -> Tensor:
        return -critic(fake).mean()

    @torch.no_grad()
    def constrain(self, critic: nn.Module) -> None:
        if self.clip is not None:
            for parameter in critic.parameters():
                parameter.clamp_(-self.clip, self.clip)


Game: TypeAlias = CrossEntropy | Wasserstein


def gradient_penalty(critic: Critic, real: Tensor, fake: Tensor) -> Tensor:
    shares = torch.rand(len(real), 1, 1, 1, device=real.device)
    between = real.lerp(fake, shares).requires_grad_()
    (gradient,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    return (torch.linalg.vector_norm(gradient.flatten(1), dim=1) - 1).square().mean()  # type: ignore[no-any-return]
