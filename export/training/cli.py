"""rs-train"""

from pathlib import Path
from typing import Annotated

from typer import Option

from rs_engine.cli import console, flags
from rs_export import catalogue
from rs_export.training.settings import (
    DEFAULT_CLEAR_SHARE,
    DEFAULT_FEATURES,
    DEFAULT_FIELD_SHARE,
    Settings,
)

app = console.new_app()


@app.command()
def train(
    model: Annotated[str, Option(help="A model from rs-export --list.")],
    data: Annotated[
        list[Path],
        Option(
            help="A folder of images, or a raster. For clouds: images/, masks/ and maybe shadows/. "
            "Repeat it to mix sources in equal parts."
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The folder for this run.")],
    steps: Annotated[int | None, Option(min=1, help="Of both stages together.")] = None,
    adversarial_steps: Annotated[
        int | None, Option(min=0, help="How many of them are adversarial: a fifth by default.")
    ] = None,
    weights: Annotated[
        str | None, Option(help="A checkpoint, or a trained model's name, to fine-tune.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in the folder.")] = False,
    batch: Annotated[int | None, Option(min=1, help="Patches a step, over all GPUs.")] = None,
    patch: Annotated[int | None, Option(min=1, help="The side of an input patch.")] = None,
    rate: Annotated[
        float | None, Option(min=1e-12, help="The pixel stage's peak learning rate.")
    ] = None,
    adversarial_rate: Annotated[
        float | None, Option(min=1e-12, help="The generator's rate in the adversarial stage.")
    ] = None,
    field_share: Annotated[
        float, Option(min=0, max=1, help="The share of inputs from a camera or H.264.")
    ] = DEFAULT_FIELD_SHARE,
    clear: Annotated[
        list[Path] | None,
        Option(help="For clouds: more imagery, all free of cloud, with no masks. Repeatable."),
    ] = None,
    clear_share: Annotated[
        float, Option(min=0, max=0.9, help="The share of patches that come from it.")
    ] = DEFAULT_CLEAR_SHARE,
    features: Annotated[
        str, Option(help="For the perceptual loss: vgg19, vgg16, resnet18, dinov2 or a file.")
    ] = DEFAULT_FEATURES,
    plain_gan: Annotated[
        bool, Option("--plain-gan", help="Cross-entropy in place of the Wasserstein loss.")
    ] = False,
    fusion_weight: Annotated[
        float | None, Option(min=0, help="edge_gan's weight for the edge branch's layers.")
    ] = None,
    teacher: Annotated[
        str | None, Option(help="A trained upscaler to learn from too, which steadies a short run.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="For the first weights and the patches.")] = 0,
    version: flags.VersionFlag = False,
) -> None:
    """Train or fine-tune a model: a pixel-loss stage, then the adversarial one if it has one."""
    settings = Settings(
        catalogue.find(model).name, data, clear or [], weights, steps, adversarial_steps, batch,
        patch, rate, adversarial_rate, field_share, clear_share, features,
        plain_gan, fusion_weight, seed, teacher,
    )  # fmt: skip
    from rs_export.training.hardware import find_hardware
    from rs_export.training.trainer import Trainer

    with find_hardware() as hardware:
        with console.activity("Reading the imagery"):
            trainer = Trainer(settings, output, hardware, console.say)
        with console.progress_bar(model) as progress:
            written = trainer.train(resume, progress)
    if hardware.rank == 0:
        console.say(f"wrote {written}; rs-export --weights turns it into a model")


def main() -> None:
    console.run(app, extra="export")
