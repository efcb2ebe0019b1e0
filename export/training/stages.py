"""The two kinds of training step, and the learning rate of each."""

from typing import Any

import torch
from torch import Tensor, nn

from rs_export.generators.base import CloudMasker, Generator
from rs_export.training.features import Features
from rs_export.training.hardware import Hardware
from rs_export.training.losses import LOSSES, shift
from rs_export.training.optimiser import ConvMuon
from rs_export.training.recipes import Adversary, NewOptimiser, Terms

_MOST_WARM_UP, _HALF_LIFE = 200, 50_000  # steps
_LARGEST_GRADIENT = 0.5
_TEACHER_SHARE = 0.75


class _Learner:
    """A network with its optimiser."""

    def __init__(self, network: nn.Module, optimiser: NewOptimiser, hardware: Hardware) -> None:
        self.network, self._hardware = network, hardware
        self.optimiser = optimiser(network.parameters())
        self.scaler = torch.GradScaler(enabled=hardware.dtype == torch.float16)

    def descend(self, loss: Tensor, rate: float, largest_gradient: float | None = None) -> None:
        parameters = list(self.network.parameters())
        self.optimiser.zero_grad()
        torch.autograd.backward(self.scaler.scale(loss), inputs=parameters)
        self._hardware.average([p.grad for p in parameters if p.grad is not None])
        self.scaler.unscale_(self.optimiser)
        if largest_gradient:
            nn.utils.clip_grad_norm_(parameters, largest_gradient)
        self.optimiser.param_groups[0]["lr"] = rate
        self.scaler.step(self.optimiser)
        self.scaler.update()

    def parts(self, name: str) -> dict[str, Any]:
        return {
            name: self.network,
            f"{name} optimiser": self.optimiser,
            f"{name} scaler": self.scaler,
        }


class PixelStage:
    """Learns from pixel losses alone. With a `teacher`, each target is partly its picture."""

    name = "pixel"
    batches_a_step = 1

    def __init__(
        self,
        generator: Generator,
        terms: Terms,
        rate: float,
        steps: int,
        hardware: Hardware,
        optimiser: NewOptimiser = ConvMuon,
        teacher: Generator | None = None,
    ) -> None:
        self._teacher = teacher
        self.generator, self.terms, self.steps = generator, terms, steps
        self._rate, self._hardware = rate, hardware
        self._learner = _Learner(generator, optimiser, hardware)

    def step(self, number: int, inputs: Tensor, truths: Tensor) -> dict[str, Tensor]:
        """Takes step `number` of the stage, and gives each loss, unweighted."""
        if self._teacher:
            # Most of a truth's detail cannot be inferred, and is only noise in the gradient.
            with torch.no_grad(), self._hardware.autocast():
                truths = truths.lerp(self._teacher(inputs).float(), _TEACHER_SHARE)
        losses = self.losses(inputs, self.generate(inputs), truths)
        share = self._warm(number) * (1 - number / self.steps)
        self._learner.descend(self._total(losses), self._rate * share, _LARGEST_GRADIENT)
        return losses

    def generate(self, inputs: Tensor) -> Tensor:
        network = self.generator
        with self._hardware.autocast():
            output = network.logits(inputs) if isinstance(network, CloudMasker) else network(inputs)
        return output.float()

    def losses(self, inputs: Tensor, output: Tensor, truths: Tensor) -> dict[str, Tensor]:
        losses = {name: LOSSES[name](output, truths) for name in self.terms if name in LOSSES}
        return losses | ({"shift": shift(output, inputs)} if "shift" in self.terms else {})

    def parts(self) -> dict[str, Any]:
        """All that has a state to save."""
        return self._learner.parts("generator")

    def _total(self, losses: dict[str, Tensor]) -> Tensor:
        return torch.stack([weight * losses[name] for name, weight in self.terms.items()]).sum()

    def _warm(self, number: int) -> float:
        return min(1, (number + 1) / max(1, min(_MOST_WARM_UP, self.steps // 10)))


class AdversarialStage(PixelStage):
    """Trains the generator against a critic."""

    name = "adversarial"

    def __init__(
        self,
        generator: Generator,
        adversary: Adversary,
        features: Features | None,
        side: int,
        steps: int,
        hardware: Hardware,
        generator_rate: float | None = None,
    ) -> None:
        terms, rate, optimiser = (
            adversary.terms,
            generator_rate or adversary.rate,
            adversary.optimiser,
        )
        self._critic_rate = adversary.rate
        super().__init__(generator, terms, rate, steps, hardware, optimiser)
        self.batches_a_step = adversary.critic_steps
        self._game, self._features = adversary.game, features
        self.critic = adversary.critic(side)
        self.critic.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._game.constrain(self.critic)
        self._critic_learner = _Learner(self.critic, optimiser, hardware)

    def step(self, number: int, inputs: Tensor, truths: Tensor) -> dict[str, Tensor]:
        """The critic learns from every batch, and the generator from the last."""
        share, count = self._warm(number) / 2 ** (number // _HALF_LIFE), self.batches_a_step
        for i, (source, truth) in enumerate(
            zip(inputs.chunk(count), truths.chunk(count), strict=True)
        ):
            with torch.set_grad_enabled(i == count - 1):
                output = self.generate(source)
            real, fake = self._shown(source, truth), self._shown(source, output.detach(), made=True)
            critic_loss = self._game.critic_loss(self._judge, real, fake)
            self._critic_learner.descend(critic_loss, self._critic_rate * share)
            self._game.constrain(self.critic)
        losses = self.losses(source, output, truth)
        self._learner.descend(self._total(losses), self._rate * share)
        return losses | {"critic": critic_loss}

    def losses(self, inputs: Tensor, output: Tensor, truths: Tensor) -> dict[str, Tensor]:
        losses = super().losses(inputs, output, truths)
        if self._features:
            with self._hardware.autocast():
                losses["perceptual"] = self._features.distance(output, truths)
        fake = self._shown(inputs, output, made=True)
        return losses | {"adversarial": self._game.generator_loss(self._judge, fake)}

    def parts(self) -> dict[str, Any]:
        return super().parts() | self._critic_learner.parts("critic")

    def _shown(self, inputs: Tensor, picture: Tensor, *, made: bool = False) -> Tensor:
        """What the critic sees. A cloud mask means nothing without its image."""
        if not isinstance(self.generator, CloudMasker):
            return picture
        return torch.cat([inputs, (picture.sigmoid() if made else picture)[:, :1]], 1)

    def _judge(self, pictures: Tensor) -> Tensor:
        with self._hardware.autocast():
            scores: Tensor = self.critic(pictures)
        return scores.float()
