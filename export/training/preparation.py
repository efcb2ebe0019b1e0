"""From a user's settings and a model's recipe to a generator, its samples and its stages."""

import hashlib
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import torch

from rs_engine.errors import InputError, ModelError
from rs_engine.files.read.labels import labelled_images
from rs_export import catalogue
from rs_export.checkpoints import load_generator
from rs_export.generators.base import CloudMasker, Generator, State
from rs_export.generators.cloud import CloudNet
from rs_export.generators.compact import Compact
from rs_export.generators.edge import EdgeNet
from rs_export.generators.grafting import graft
from rs_export.training.adversarial_losses import CrossEntropy, Wasserstein
from rs_export.training.cloud_samples import MOST_ZOOM, CloudSamples
from rs_export.training.features import Features
from rs_export.training.hardware import Hardware
from rs_export.training.imagery import Imagery, images_at
from rs_export.training.recipes import RECIPES, Recipe
from rs_export.training.run_folder import saved_weights
from rs_export.training.samples import Samples, UpscaleSamples
from rs_export.training.settings import Settings
from rs_export.training.stages import AdversarialStage, PixelStage

_ADVERSARIAL_SHARE = 5  # one step in this many
_FINE_TUNING_SLOWDOWN = 10
_SMALLEST_PATCH = 8


@dataclass(frozen=True)
class Prepared:
    generator: Generator
    stages: list[PixelStage]
    samples: Samples
    batch: int
    identity: dict[str, str]  # all that decides the result, with no paths


def prepare(settings: Settings, hardware: Hardware, output: Path) -> Prepared:
    recipe, adversarial_steps = _recipe(settings)
    torch.manual_seed(settings.seed)
    generator = _generator(settings, recipe)
    # A run from format 1 goes on with the biases, and the one class, that it began with.
    saved = saved_weights(output)
    if saved and generator.signature in saved and _shapes(saved) != _shapes(generator.state_dict()):
        generator = generator.shaped_like(saved)
    _check_sizes(recipe, generator, hardware)
    generator.to(hardware.device).to(memory_format=torch.channels_last)
    identity = {name: str(value) for name, value in asdict(settings).items()}
    identity |= {name: str(getattr(recipe, name)) for name in ("steps", "batch", "patch", "rate")}
    identity |= {"adversarial_steps": str(adversarial_steps), "features": "None"}
    identity |= {name: Path(identity[name]).name for name in ("weights", "teacher")}

    steps = recipe.steps - adversarial_steps
    teacher = _teacher(settings.teacher, generator, hardware) if settings.teacher else None
    pixel = PixelStage(generator, recipe.terms, recipe.rate, steps, hardware, teacher=teacher)
    stages = [pixel] if steps else []
    if (adversary := recipe.adversary) and adversarial_steps:
        features = None
        if "perceptual" in adversary.terms:
            features = Features(settings.features, hardware.device)
            identity["features"] = features.name
        side = recipe.patch * generator.scale
        stages.append(
            AdversarialStage(
                generator,
                adversary,
                features,
                side,
                adversarial_steps,
                hardware,
                settings.adversarial_rate,
            )
        )

    samples, files = _samples(settings, recipe, generator, output)
    identity |= {name: _fingerprint(paths) for name, paths in files.items()}
    return Prepared(generator, stages, samples, recipe.batch, identity)


def _samples(
    settings: Settings, recipe: Recipe, generator: Generator, output: Path
) -> tuple[Samples, dict[str, list[Path]]]:
    """The samples, and the files behind each of the settings `data` and `clear`."""
    clear = [images_at(source, output) for source in settings.clear]
    files = {"data": [], "clear": [path for paths in clear for path in paths]}
    source_of = partial(Imagery, sources=len(settings.data) + len(clear))
    if not isinstance(generator, CloudMasker):
        if clear:
            raise InputError("--clear is for cloud models")
        found = [images_at(source, output) for source in settings.data]
        files["data"] = [path for paths in found for path in paths]
        side = recipe.patch * generator.scale
        sources = [source_of(dict.fromkeys(paths), side) for paths in found]
        share, seed = settings.field_share, settings.seed
        return UpscaleSamples(sources, recipe.patch, generator.scale, share, seed), files
    labelled = [labelled_images(source) for source in settings.data]
    for images in labelled:
        files["data"] += [*images, *(masks.clouds for masks in images.values())]
    source_of = partial(
        source_of, side=recipe.patch, widest=int(recipe.patch * MOST_ZOOM), rgb=True
    )
    samples = CloudSamples(
        [source_of(images) for images in labelled],
        [source_of(dict.fromkeys(paths)) for paths in clear],
        settings.clear_share,
        recipe.patch,
        settings.seed,
        shadows=generator.classes > 1,
    )
    return samples, files


def _recipe(settings: Settings) -> tuple[Recipe, int]:
    """The model's recipe with the user's changes, and the length of the adversarial stage."""
    recipe = RECIPES[catalogue.find(settings.model).name]
    adversary, steps = recipe.adversary, settings.steps or recipe.steps
    adversarial_steps = settings.adversarial_steps
    if adversarial_steps is None:
        adversarial_steps = steps // _ADVERSARIAL_SHARE if adversary else 0
    if adversarial_steps and not adversary:
        raise InputError(f"{settings.model} has no adversarial stage")
    if adversarial_steps > steps:
        raise InputError(f"--adversarial-steps are among the {steps} --steps, so cannot be more")
    if settings.plain_gan:
        if not (adversary and isinstance(adversary.game, Wasserstein)):
            raise InputError(f"--plain-gan replaces a Wasserstein loss: {settings.model} has none")
        adversary = replace(adversary, game=CrossEntropy())
    rate = settings.rate or recipe.rate / (_FINE_TUNING_SLOWDOWN if settings.weights else 1)
    batch, patch = settings.batch or recipe.batch, settings.patch or recipe.patch
    changed = Recipe(recipe.generator, recipe.terms, rate, steps, batch, patch, adversary)
    return changed, adversarial_steps


def _generator(settings: Settings, recipe: Recipe) -> Generator:
    generator = recipe.generator()
    if weights := settings.weights:
        trained = _trained(weights)
        if type(trained) is type(generator):
            generator = trained.requires_grad_()
        elif isinstance(trained, Compact):
            graft(trained, generator)
        else:
            raise ModelError(f"{weights} holds a {type(trained).__name__}, not {settings.model}")
    if generator.bands != 3:
        raise ModelError(f"{weights} takes {generator.bands} bands, and training makes RGB")
    if isinstance(generator, CloudNet):
        generator.set_classes(1 + all((source / "shadows").is_dir() for source in settings.data))
    if settings.fusion_weight is not None:
        if not isinstance(generator, EdgeNet):
            raise InputError("--fusion-weight is for edge_gan")
        generator.fusion_weight.fill_(settings.fusion_weight)
    return generator.train()


def _trained(name: str) -> Generator:
    return load_generator(
        catalogue.find(name).weights if name in catalogue.CATALOGUE else Path(name)
    )


def _teacher(name: str, pupil: Generator, hardware: Hardware) -> Generator:
    teacher = _trained(name)
    if (teacher.task, teacher.scale, teacher.bands) != ("upscale", pupil.scale, pupil.bands):
        raise ModelError(f"a teacher is an upscaler of the same scale and bands, and {name} is not")
    return teacher.to(hardware.device).to(memory_format=torch.channels_last)


def _check_sizes(recipe: Recipe, generator: Generator, hardware: Hardware) -> None:
    multiple = generator.size_multiple
    least = max(_SMALLEST_PATCH, 2 * multiple, 16 // generator.scale)
    if recipe.patch < least or recipe.patch % multiple:
        also = f" and a multiple of {multiple}" if multiple > 1 else ""
        raise InputError(f"--patch must be at least {least}{also}")
    if recipe.batch % hardware.processes:
        raise InputError(f"--batch must be a multiple of the {hardware.processes} processes")


def _shapes(state: State) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items()}


def _fingerprint(files: list[Path]) -> str:
    facts = [(path.name, path.stat().st_size) for path in files]
    return f"{len(files)} files ({hashlib.sha256(ascii(facts).encode()).hexdigest()[:8]})"
