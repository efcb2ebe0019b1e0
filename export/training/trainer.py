"""The one training loop: through the stages, with averaging, validation and checkpoints."""

import copy
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from rs_engine.errors import NumericError
from rs_engine.pipeline.pipeline import Progress
from rs_export.checkpoints import save_generator
from rs_export.generators.base import Generator, State
from rs_export.training.hardware import Hardware
from rs_export.training.history import History
from rs_export.training.preparation import prepare
from rs_export.training.run_folder import RunFolder
from rs_export.training.settings import Settings
from rs_export.training.stages import AdversarialStage, PixelStage
from rs_export.training.validation import Scored, Validation

_MEMORY = 0.998  # of the weights' average
_REPORTS_A_STAGE, _STEPS_BETWEEN_REPORTS = 10, (50, 2000)
_SECONDS_BETWEEN_SAVES = 120
_MOST_ROWS_A_STAGE = 2000
_ABSURD_LOSS, _ABSURD_LOGARITHM, _ABSURD_STEPS = 100, 15, 5  # pixels lie in [0, 1]
_UNBOUNDED_LOSSES = ("critic", "adversarial", "variation", "shift")
_BLENDS = (1, 0.5, 0.25, 0.1, 0.05, 0.02, 0.01)


class Trainer:
    """One run. Under torchrun, only the first process validates, reports and writes."""

    def __init__(
        self, settings: Settings, output: Path, hardware: Hardware, say: Callable[[str], None]
    ) -> None:
        self._hardware, self._seed, self._leads = hardware, settings.seed, hardware.rank == 0
        self._say = say if self._leads else lambda _: None
        self._run = run = prepare(settings, hardware, output)
        self._folder = RunFolder(output, settings.model, run.identity)
        self._validation = Validation(run.samples, run.generator.task == "clouds", hardware)
        self._average = copy.deepcopy(run.generator).eval().requires_grad_(False)
        self._before_adversary: State = {}
        self._history: History = []
        self._start: float | None = None  # the validation score before any training
        self._step = self._absurd_steps = 0
        self._steps = sum(stage.steps for stage in run.stages)

    def train(self, resume: bool, progress: Progress) -> Path:
        """Gives the file of the weights to use."""
        state, first = self._folder.load(resume), 0
        if state:
            self._step, self._history = state["step"], state["history"]
            self._before_adversary, self._start = state["before_adversary"], state.get("start")
            self._average.load_state_dict(state["average"])
        self._hardware.average([torch.zeros(1, device=self._hardware.device)])  # all have loaded
        self._say(f"training on {self._hardware}, from step {self._step} of {self._steps}")
        if self._leads and not self._step:
            scored = self._validation.run(self._average)
            self._start = scored.score
            self._say(f"at the start: validation {scored.summary}")
        for stage in self._run.stages:
            if state and state["stage"] == stage.name:
                for name, part in stage.parts().items():
                    # Format 1's pixel stage had another optimiser, whose momenta are of no use.
                    if state["version"] > 1 or (stage.name, name) != (
                        "pixel",
                        "generator optimiser",
                    ):
                        part.load_state_dict(state["parts"][name])
            if self._step == first:
                self._begin(stage)
            self._go_through(stage, first, progress)
            first += stage.steps
        if self._leads:
            self._compare_with_the_start(self._finish())
        return self._folder.weights()

    def _begin(self, stage: PixelStage) -> None:
        if isinstance(stage, AdversarialStage):
            self._before_adversary = copy.deepcopy(self._average.state_dict())
            stage.generator.load_state_dict(self._before_adversary)
        if self._leads and not self._step:
            self._save(stage)  # a folder that cannot be written fails before the work does

    def _go_through(self, stage: PixelStage, first: int, progress: Progress) -> None:
        least, most = _STEPS_BETWEEN_REPORTS
        report_every = min(max(stage.steps // _REPORTS_A_STAGE, least), most)
        log_every, saved = -(-stage.steps // _MOST_ROWS_A_STAGE), time.monotonic()
        for inputs, truths in self._batches(stage, range(self._step, first + stage.steps)):
            number = self._step - first
            torch.manual_seed(hash((self._seed, self._step, self._hardware.rank)))
            losses = self._checked(stage.step(number, inputs, truths))
            _move(
                self._average,
                stage.generator.state_dict(),
                1 - min(_MEMORY, (1 + number) / (10 + number)),
            )
            self._step += 1
            if not self._leads:
                continue
            reports = number + 1 == stage.steps or (number + 1) % report_every == 0
            if reports or number % log_every == 0:
                self._history.append({"step": self._step} | losses)
            if reports:
                self._report(stage, losses)
            if reports or time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                self._save(stage)
                saved = time.monotonic()
            progress(self._step / self._steps)

    def _batches(self, stage: PixelStage, steps: range) -> Iterator[tuple[Tensor, Tensor]]:
        hardware, on_gpu = self._hardware, self._hardware.device.type == "cuda"
        size = self._run.batch * stage.batches_a_step
        workers = min(12, (os.cpu_count() or 1) // hardware.processes) if on_gpu else 0
        loader = DataLoader(
            self._run.samples,
            batch_sampler=(
                list(range(step * size + hardware.rank, (step + 1) * size, hardware.processes))
                for step in steps
            ),
            num_workers=workers,
            # Workers that are not forked, as from Python 3.14 on, would each copy the imagery.
            multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
            pin_memory=on_gpu,
        )
        for inputs, truths in loader:
            yield hardware.place(inputs), hardware.place(truths)

    def _checked(self, losses: dict[str, Tensor]) -> dict[str, float]:
        values = torch.stack(list(losses.values())).detach()
        self._hardware.average([values])  # so that all processes stop together
        found: dict[str, float] = dict(zip(losses, values.tolist(), strict=True))
        broken = [name for name, value in found.items() if not math.isfinite(value)]
        limits = {n: _ABSURD_LOGARITHM if n.startswith("log_") else _ABSURD_LOSS for n in found}
        absurd = [n for n in found if n not in _UNBOUNDED_LOSSES and found[n] > limits[n]]
        self._absurd_steps = self._absurd_steps + 1 if absurd else 0
        if broken or self._absurd_steps == _ABSURD_STEPS:
            name = (broken or absurd)[0]
            raise NumericError(
                f"training diverged at step {self._step + 1}, where the {name} loss is "
                f"{found[name]:.3g}: start again with a lower --rate or a larger --batch"
            )
        return found

    def _report(self, stage: PixelStage, losses: dict[str, float]) -> None:
        validation = self._validation
        scored = validation.run(self._average)
        self._history[-1][validation.metric] = scored.score
        self._folder.show(self._history, validation.enlarged, scored.outputs, validation.truths)
        self._write(self._average, stage.name)
        listed = ", ".join(f"{name} {value:.3g}" for name, value in losses.items())
        self._say(f"step {self._step}: {listed}; validation {scored.summary}")

    def _save(self, stage: PixelStage) -> None:
        self._folder.save(
            {
                "step": self._step,
                "stage": stage.name,
                "parts": {name: part.state_dict() for name, part in stage.parts().items()},
                "average": self._average.state_dict(),
                "before_adversary": self._before_adversary,
                "history": self._history,
                "start": self._start,
            }
        )

    def _compare_with_the_start(self, last: float) -> None:
        if self._start is None:
            return
        name = {"psnr": "PSNR", "iou": "IoU"}[self._validation.metric]
        self._say(f"validation {name} went from {self._start:.3f} at the start to {last:.3f}")
        if last < self._start - self._validation.allowance / 5:  # less is only noise
            self._say(
                "training made it worse: keep the weights that you started from, or try a lower "
                "--rate, more --steps or more imagery"
            )

    def _finish(self) -> float:
        """Writes the weights to use, and gives their score.

        People measure things in these pictures, so sharpness may not cost faithfulness.
        """
        if not self._before_adversary:
            self._write(self._average)
            return self._history[-1][self._validation.metric]
        validation, blended = self._validation, copy.deepcopy(self._average)

        def score_at(share: float) -> Scored:
            blended.load_state_dict(self._before_adversary)
            _move(blended, self._average.state_dict(), share)
            return validation.run(blended)

        before = score_at(0)
        for share in (*_BLENDS, 0):
            if validation.is_as_faithful(after := score_at(share), before):
                break
        self._write(blended, adversarial_share=str(share))
        self._say(
            f"kept {share:.0%} of the adversarial stage's change: validation went from "
            f"{before.summary} to {after.summary}"
        )
        return after.score

    def _write(self, generator: Generator, stage: str | None = None, **notes: str) -> None:
        notes |= self._run.identity | {"step": str(self._step)}
        save_generator(generator, self._folder.weights(stage), notes)


@torch.no_grad()
def _move(network: Generator, towards: State, share: float) -> None:
    floats = {name: x for name, x in network.state_dict().items() if x.is_floating_point()}
    ends = [towards[name].to(x.device) for name, x in floats.items()]
    torch._foreach_lerp_(list(floats.values()), ends, share)
