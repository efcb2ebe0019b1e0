import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from PIL import Image

from rs_engine import EngineError, InputError, NumericError, OutputError
from rs_export.checkpoints import read_tensors, save_generator
from rs_export.generators.compact import Compact
from rs_export.training import samples, trainer
from rs_export.training.hardware import find_hardware
from rs_export.training.history import read_history
from rs_export.training.settings import Settings
from rs_export.training.trainer import Trainer
from support.commands import run
from support.generators import small_generator, write_vgg19

pytestmark = pytest.mark.slow

FEW_SAMPLES = "import rs_export.training.samples as s; s.VALIDATION_SAMPLES = 4"
KILLED_AT_STEP_5 = """
import os, rs_export.training.trainer as t
t._SECONDS_BETWEEN_SAVES, checked = 0, t.Trainer._checked
t.Trainer._checked = lambda self, losses: os._exit(9) if self._step == 4 else checked(self, losses)
"""


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(samples, "VALIDATION_SAMPLES", 4)


@pytest.fixture
def settings(imagery, tmp_path):
    save_generator(small_generator("edge_gan"), tmp_path / "start.safetensors", {})
    sizes = {"steps": 7, "adversarial_steps": 5, "batch": 2, "patch": 8}
    files = {
        "weights": str(tmp_path / "start.safetensors"),
        "features": write_vgg19(tmp_path / "v.pth"),
    }
    return Settings("edge_gan", [imagery], **sizes, **files)


def train(settings, folder, resume=False, progress=lambda _: None):
    said = []
    with find_hardware() as hardware:
        Trainer(settings, folder, hardware, said.append).train(resume, progress)
    return said


def arguments(settings):
    given = {key: value for key, value in vars(settings).items() if value}
    given["data"] = settings.data[0]
    return [str(x) for key, value in given.items() for x in (f"--{key.replace('_', '-')}", value)]


def differences(first, second):
    a, b = (
        torch.load(folder / "state.pt", weights_only=True)["average"] for folder in (first, second)
    )
    return [(a[key] - b[key]).abs().max().item() for key in a]


def test_a_killed_or_interrupted_run_resumes_to_the_same_weights(settings, tmp_path, monkeypatch):
    whole, killed, stopped = (tmp_path / name for name in ("whole", "killed", "stopped"))
    train(settings, whole)
    before = FEW_SAMPLES + KILLED_AT_STEP_5
    assert run("rs-train", *arguments(settings), "-o", killed, before=before).returncode == 9
    assert "from step 4 of 7" in train(settings, killed, resume=True)[0]

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "_SECONDS_BETWEEN_SAVES", 0)
    for _ in range(2):  # inside the pixel stage, and at its very end
        with pytest.raises(KeyboardInterrupt):
            train(settings, stopped, resume=True, progress=interrupt)
    train(settings, stopped, resume=True)
    for folder in (killed, stopped):
        assert not any(differences(whole, folder))
        assert read_history(folder) == read_history(whole)
    assert Image.open(whole / "samples.png").size == (4 * 32, 3 * 32)
    assert Image.open(whole / "curves.png").width > 1000

    with pytest.raises(OutputError, match="--resume"):
        train(settings, whole)
    with pytest.raises(InputError, match="had batch 2, not 4"):
        train(replace(settings, batch=4), whole, resume=True)
    plotted = run("rs-bench", "curves", whole, killed, "-o", tmp_path / "critic.png")
    assert (plotted.returncode, (tmp_path / "critic.png").exists()) == (0, True)


def test_an_adversarial_stage_that_spoils_the_picture_is_blended_away(
    settings, tmp_path, monkeypatch
):
    step = trainer.AdversarialStage.step

    def spoil(stage, *arguments):
        stage.generator.last.bias.data += 0.01
        return step(stage, *arguments)

    monkeypatch.setattr(trainer.AdversarialStage, "step", spoil)
    said = train(settings, tmp_path / "run")
    (pixel, _), (spoilt, _), (kept, notes) = (
        read_tensors(tmp_path / f"run/edge_gan{stage}.safetensors")
        for stage in (".pixel", ".adversarial", "")
    )
    share = float(notes["adversarial_share"])
    assert 0 < share < 1, said
    assert torch.allclose(kept["last.bias"], pixel["last.bias"].lerp(spoilt["last.bias"], share))
    assert str(tmp_path) not in str(notes)


def test_a_run_from_the_first_release_resumes_with_its_own_network(imagery, tmp_path):
    settings, folder = Settings("tiny", [imagery], steps=4, batch=2, patch=8), tmp_path / "run"
    train(settings, folder)
    state, biased = torch.load(folder / "state.pt"), Compact(width=32, depth=8, affine=False)
    optimiser = torch.optim.AdamW(biased.parameters()).state_dict()
    state["parts"] |= {"generator": biased.state_dict(), "generator optimiser": optimiser}
    state["identity"]["field_share"] = "0.6"
    del state["start"], state["identity"]["teacher"]
    old = {"version": 1, "step": 2, "history": [{"step": 1, "l1": 0.1}]}
    torch.save(state | old | {"average": biased.state_dict()}, folder / "state.pt")
    assert "from step 2 of 4" in train(settings, folder, resume=True)[0]
    weights, notes = read_tensors(folder / "tiny.safetensors")
    assert (weights.keys(), notes["step"]) == (biased.state_dict().keys(), "4")


def test_it_says_when_fine_tuning_has_made_things_worse(imagery, tmp_path):
    settings = Settings("nano", [imagery], weights="nano", steps=3, batch=2, patch=8, rate=0.3)
    said = train(settings, tmp_path / "run")
    assert said[1].startswith("at the start: validation PSNR")
    assert all(kind in said[1] for kind in ("clean", "camera", "link", "invented stripe", "shift"))
    assert said[-1].startswith("training made it worse")


def test_two_processes_train_as_one_does(imagery, tmp_path):
    settings = Settings("tiny", [imagery], steps=3, batch=4, patch=8)
    train(settings, tmp_path / "one")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    script = ["--local-addr=127.0.0.1", "-m", "rs_export.training", *arguments(settings)]
    result = subprocess.run(
        [*torchrun, *script, "-o", tmp_path / "two"], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("2 processes") == 1
    one, two = (
        [row["log_mse"] for row in read_history(tmp_path / name)] for name in ("one", "two")
    )
    assert two == pytest.approx(one, rel=1e-3)


def test_a_diverging_run_stops_and_writes_no_weights(imagery, tmp_path):
    with pytest.raises(NumericError, match=r"diverged at step \d.*--rate"):
        train(Settings("tiny", [imagery], steps=40, batch=2, patch=8, rate=30), tmp_path / "run")
    assert not list(tmp_path.glob("run/*.safetensors"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"patch": 100}, "too little imagery"),
        ({"model": "cloud_gan", "patch": 64}, "images/ and masks/"),
        ({"model": "cloud_gan"}, "multiple of 32"),
        ({"adversarial_steps": 1}, "no adversarial stage"),
        ({"plain_gan": True}, "Wasserstein"),
        ({"teacher": "cloud_gan"}, "a teacher is an upscaler"),
        ({"weights": "cloud_gan"}, "holds a CloudNet"),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_it_starts(imagery, tmp_path, change, cause):
    with pytest.raises(EngineError, match=cause):
        train(replace(Settings("tiny", [imagery], steps=2, patch=8), **change), tmp_path / "run")
    assert not (tmp_path / "run").exists()
