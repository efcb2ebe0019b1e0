import pytest
import torch
from torch.nn import functional

from rs_engine import ModelError
from rs_engine.pictures.patterns import texture
from rs_export.training import features
from rs_export.training.adversarial_losses import gradient_penalty
from rs_export.training.features import Features
from rs_export.training.hardware import Hardware
from rs_export.training.losses import sub_band_error
from rs_export.training.recipes import RECIPES
from rs_export.training.stages import AdversarialStage, PixelStage
from support.generators import small_generator, write_vgg19

CPU = Hardware(torch.device("cpu"), torch.float32)
ADVERSARIAL = [name for name, recipe in RECIPES.items() if recipe.adversary]


def batch_for(generator):
    side = 64 if generator.task == "clouds" else 16
    large = torch.stack([torch.tensor(texture(side, side, seed=i)) for i in range(2)])
    large = large.permute(0, 3, 1, 2)
    if generator.task == "clouds":
        return large, (large[:, :1] > 0.5).float()
    return functional.avg_pool2d(large, 4), large


def adversarial_stage(name, folder, hardware=CPU):
    generator, adversary = small_generator(name), RECIPES[name].adversary
    inputs, truths = batch_for(generator)
    vgg = Features(write_vgg19(folder / "vgg.pth"), hardware.device)
    perceptual = vgg if "perceptual" in adversary.terms else None
    stage = AdversarialStage(generator, adversary, perceptual, truths.shape[-1], 9, hardware)
    return stage, inputs, truths


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_the_pixel_loss_falls(name):
    generator, recipe = small_generator(name), RECIPES[name]
    stage, batch = (
        PixelStage(generator, recipe.terms, recipe.rate / 2, 16, CPU),
        batch_for(generator),
    )
    totals = [sum(stage.step(i, *batch).values()).item() for i in range(16)]
    assert totals[-1] < 0.999 * totals[0]
    assert all(parameter.grad is not None for parameter in generator.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("name", ADVERSARIAL)
def test_every_term_reaches_the_generator_and_the_critic_learns(name, tmp_path):
    stage, inputs, truths = adversarial_stage(name, tmp_path)
    losses = stage.losses(inputs, stage.generate(inputs), truths)
    assert losses.keys() == RECIPES[name].adversary.terms.keys()
    first_layer = next(stage.generator.parameters())
    for loss in losses.values():
        assert torch.autograd.grad(loss, first_layer, retain_graph=True)[0].any()

    before = first_layer.clone()
    batches = [tensor.repeat(stage.batches_a_step, 1, 1, 1) for tensor in (inputs, truths)]
    critic = [stage.step(i, *batches)["critic"].item() for i in range(4)]
    assert critic[-1] < critic[0]
    assert not torch.equal(before, first_layer)
    largest = max(parameter.abs().max() for parameter in stage.critic.parameters())
    assert (largest <= 0.01) == (name == "rrdb_wgan")


@pytest.mark.parametrize("name", ["edge_gan", "wavelet_gan"])
def test_a_step_in_bf16_is_close_to_fp32(name, tmp_path):
    found = []
    for hardware in (CPU, Hardware(CPU.device, torch.bfloat16)):
        stage, inputs, truths = adversarial_stage(name, tmp_path, hardware)
        found.append({key: x.item() for key, x in stage.step(0, inputs, truths).items()})
    assert found[1] != found[0]
    assert found[1] == pytest.approx(found[0], rel=0.1, abs=0.02)


def test_a_teacher_takes_three_quarters_of_the_target():
    generator, (inputs, truths) = small_generator("nano"), batch_for(small_generator("nano"))
    errors = [
        PixelStage(generator, {"mse": 1}, 0, 1, CPU, teacher=teacher).step(0, inputs, truths)["mse"]
        for teacher in (None, generator)
    ]
    assert errors[1].item() == pytest.approx(errors[0].item() / 16, rel=1e-3)


def test_the_gradient_penalty_measures_the_distance_from_a_slope_of_one():
    real, fake = torch.rand(2, 3, 1, 2, 2)
    assert gradient_penalty(lambda x: x.sum((1, 2, 3)) / 2, real, fake) == 0
    assert gradient_penalty(lambda x: 2 * x.sum((1, 2, 3)), real, fake) == 9


def test_the_sub_band_loss_minds_detail_more_than_brightness():
    flat, zeros = torch.ones(1, 3, 4, 4), torch.zeros(1, 3, 4, 4)
    striped = flat * torch.tensor([1, -1, 1, -1])
    assert sub_band_error(striped, zeros) == pytest.approx(3 * sub_band_error(flat, zeros))


def test_no_other_network_stands_in_for_vgg19(monkeypatch, tmp_path):
    asked = []

    def refuse(repository, *_, **__):
        asked.append(repository)
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    with pytest.raises(ModelError, match=r"cannot download timm/vgg19.*--features FILE.*resnet18"):
        Features("vgg19", CPU.device)
    assert asked == [features._ON_THE_HUB["vgg19"]]
    torch.save({"fc.weight": torch.ones(1)}, tmp_path / "other.pth")
    with pytest.raises(ModelError, match="neither VGG-19 nor ResNet-18"):
        Features(str(tmp_path / "other.pth"), CPU.device)
