"""A run's folder: the state to resume from, and what there is to look at."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from rs_engine.errors import InputError, OutputError, reported_as
from rs_engine.pixels import Pixels
from rs_engine.system.atomic import atomic_path
from rs_export.generators.base import State
from rs_export.training.history import History, columns_of, plot, write_history

_STATE, _STATE_VERSION = "state.pt", 2
_SAMPLES_SHOWN = 8


class RunFolder:
    """The files of one run. `identity` is all that decides its result."""

    def __init__(self, path: Path, model: str, identity: dict[str, str]) -> None:
        self.path, self._model, self._identity = path, model, identity
        self._state = path / _STATE

    def weights(self, stage: str | None = None) -> Path:
        """The file of the weights at the end of a stage, or of those to use."""
        return self.path / ".".join(filter(None, (self._model, stage, "safetensors")))

    def load(self, resume: bool) -> dict[str, Any] | None:
        """The state to resume from, or None for a new run."""
        if not self._state.exists():
            if self.weights().exists():
                raise OutputError(f"{self.weights()} exists: choose another folder")
            return None
        if not resume:
            raise OutputError(f"{self.path} holds a run: pass --resume, or choose another folder")
        with reported_as(InputError, f"{self._state} is damaged"):
            state: dict[str, Any] = torch.load(self._state, "cpu", weights_only=True)
            if state["version"] > _STATE_VERSION:
                raise InputError(f"{self._state} comes from a later release: upgrade rs-engine")
            before = state["identity"]
        # In version 1, field_share had another default.
        for name, value in self._identity.items():
            if before.get(name, "None") != value and (
                state["version"] > 1 or name != "field_share"
            ):
                raise InputError(
                    f"the run in {self.path} had {name} {before.get(name)}, not {value}: "
                    "resume it as it was, or start another from its --weights"
                )
        return state

    def save(self, state: dict[str, Any]) -> None:
        with (
            atomic_path(self._state) as draft,
            reported_as(OutputError, f"cannot write {self._state} (is its disk full?)"),
            draft.open("wb") as file,
        ):
            torch.save(state | {"version": _STATE_VERSION, "identity": self._identity}, file)

    def show(self, history: History, *rows: Pixels) -> None:
        """Writes the history, its curves and the samples: `rows` of pictures, one above another."""
        write_history(history, self.path)
        names = [name for name in columns_of(history) if name != "step"]
        plot([(name, history, name) for name in names], self.path / "curves.png")
        strips = [np.hstack(list(row[:_SAMPLES_SHOWN])) for row in rows]
        # Cloud and shadow show as red and cyan.
        sheet = np.vstack(
            [strip[..., np.arange(3).clip(0, strip.shape[2] - 1)] for strip in strips]
        )
        with atomic_path(self.path / "samples.png") as draft:
            Image.fromarray(sheet).save(draft, "PNG")


def saved_weights(folder: Path) -> State | None:
    """The weights of the run in a folder, if there is one. They say what form its network has."""
    with suppress(Exception):  # RunFolder.load says what is wrong with it
        weights: State = torch.load(folder / _STATE, "cpu", weights_only=True)["average"]
        return weights
    return None
