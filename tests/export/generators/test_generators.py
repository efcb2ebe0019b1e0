"""Every generator, from a checkpoint to each backend."""

import cv2
import numpy as np
import pytest
import torch

from rs_calib.quantiser import Quantiser
from rs_engine import Engine, ModelError
from rs_engine.backends.contract import BYTES
from rs_engine.backends.fused.graph.lowering import lower
from rs_engine.backends.tensorrt.builder import Recipe, Target
from rs_engine.graph.simulation import simulate_fp16
from rs_engine.pictures.metrics import psnr
from rs_engine.pictures.patterns import texture
from rs_engine.pictures.resample import bicubic
from rs_engine.pixels import Shape
from rs_engine.selection.drift import reference_pipeline
from rs_engine.selection.loading import load_model
from rs_export import onnx_export
from rs_export.catalogue import CATALOGUE
from rs_export.checkpoints import load_generator, save_generator
from rs_export.generators.baselines import Fcn, Srcnn, Srgan, Vdsr, bicubic_x4
from rs_export.generators.centred import CentredConv
from rs_export.generators.edge import EdgeNet, edge_image
from rs_export.generators.grafting import graft
from rs_export.generators.rrdb import Rrdb
from rs_export.generators.wavelet import WaveletNet, haar_merge, haar_split
from rs_export.training.recipes import RECIPES
from support.generators import small_generator
from support.graphs import largest_difference, picture

pytestmark = pytest.mark.slow


def as_batch(image):
    return torch.tensor(image[None]).permute(0, 3, 1, 2)


@pytest.fixture(scope="module", params=[n for n in RECIPES if n not in ("compact", "tiny", "nano")])
def exported(request, tmp_path_factory):
    """Untrained, but with norms that do something and an output that the clamp leaves alone."""
    folder, generator = tmp_path_factory.mktemp(request.param), small_generator(request.param)
    with torch.no_grad():
        for name, tensor in generator.named_parameters():
            if name.endswith("last.weight"):
                tensor.normal_(std=0.01)
        *_, last = (t for name, t in generator.named_parameters() if name.endswith("bias"))
        last += 0.3
        for module in generator.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1
        generator(as_batch(texture(*[128 // generator.scale**2] * 2)))
    checkpoint = folder / "net.safetensors"
    save_generator(generator, checkpoint, {})
    generator = load_generator(checkpoint)
    assert type(generator).__name__ == CATALOGUE[request.param].architecture
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnx_export, "measure_halo", lambda *_: (24, 0))  # slow, and tested apart
        onnx_export.export(generator, checkpoint, folder / "net.onnx")
    return generator, folder / "net.onnx"


def expected(generator, frame):
    padding = [(0, -side % generator.size_multiple) for side in frame.shape[:2]]
    result = generator.run(np.pad(frame / np.float32(255), [*padding, (0, 0)], mode="edge"))
    height, width = (generator.scale * side for side in frame.shape[:2])
    return 255 * result[:height, :width].clip(0, 1)


def test_the_engine_matches_pytorch_at_odd_sizes(exported):
    generator, path = exported
    with Engine(path, backend="cpu", precision="fp32") as engine:
        for frame in (picture(1, 1), picture(13, 37)):
            result = np.atleast_3d(engine.pipeline.start(frame).result())
            assert largest_difference(result, expected(generator, frame)) < 0.6


@pytest.mark.parametrize("capability", [86, 90], ids=["portable", "hopper"])
def test_the_fused_kernels_match_in_fp16_with_black_and_white(exported, fake_gpu, capability):
    """On Hopper, each worker has rows enough for its main loop to turn and its ring to wrap."""
    (generator, path), fake_gpu.capability, fake_gpu.multiprocessors = exported, capability, 1
    if isinstance(generator, Fcn | Srgan | Vdsr) and capability < 90:  # slow, and alike
        assert lower(load_model(path)).steps
        half = reference_pipeline(load_model(path).changed(simulate_fp16))
        assert half.start(np.eye(8, dtype=np.uint8) * 255).result().std() > 1
        return
    rows = 3 if capability < 90 or isinstance(generator, Vdsr | Srcnn) else 16
    frame = picture(rows, 9) if generator.task == "upscale" else picture(32, 32)
    third = frame.shape[1] // 3
    frame[:, :third], frame[:, -third:] = 0, 255
    with Engine(path, backend="fused") as engine:
        result = np.atleast_3d(engine.pipeline.start(frame).result())
    assert result.std() > 1
    assert psnr(result, expected(generator, frame)) > 48


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_it_builds_as_a_tensorrt_plan(exported, precision):
    pytest.importorskip("tensorrt_rtx")
    generator, path = exported
    if precision == "int8" and isinstance(generator, Fcn | Rrdb | Srgan | Vdsr):
        pytest.skip("slow, and made of the same layers as the others")
    source = model = load_model(path)
    side = 64 if generator.task == "clouds" else 12
    tiles = [picture(side, side, seed=i) for i in range(4)]
    if precision == "int8":
        quantiser = Quantiser(source, tiles, lambda _: None)
        model = quantiser.write(quantiser.layers)
        results = (reference_pipeline(form).start(tiles[0]).result() for form in (source, model))
        assert psnr(*results) > 35
    plan = Recipe(model, precision, BYTES, Shape(2, 512, 512), Target(89)).plan()
    assert len(plan) > sum(tensor.numel() for tensor in generator.parameters())


@pytest.mark.parametrize("name", ["cloud_gan", "fcn"])
def test_a_cloud_model_sees_no_further_than_its_halo(name):
    generator = small_generator(name).eval()
    for module in generator.modules():  # so that no path is shut
        if isinstance(module, torch.nn.BatchNorm2d):
            module.bias.data.fill_(5)
    image = torch.rand(1, 3, 32, 640, requires_grad=True)
    generator.logits(image)[..., 288:320].sum().backward()
    seen = np.flatnonzero(image.grad.abs().sum((0, 1, 2)))
    assert generator.halo - 96 < max(288 - seen[0], seen[-1] - 319) <= generator.halo


def test_an_affine_net_minds_neither_brightness_nor_range():
    generator, image = load_generator(CATALOGUE["nano"].weights), texture(12, 12)
    offsets = np.float32([0.3, 0.1, 0.2])
    scaled = generator.run(image / 4 + offsets)
    assert largest_difference(scaled, generator.run(image) / 4 + offsets) < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_centred_filters_sum_to_exactly_zero_once_rounded(dtype):
    torch.manual_seed(0)
    layer = CentredConv(3, 64)
    layer.weight.data *= torch.logspace(-6, 1, 64)[:, None, None, None]
    filters = layer.folded().weight.detach()
    assert not filters.to(dtype).double().sum((2, 3)).any()
    centred = layer.weight - layer.weight.mean((2, 3), keepdim=True)
    assert ((filters - centred).abs() <= centred.abs().amax((2, 3), True) / 120 + 2**-14).all()


def test_the_edge_image_is_the_papers():
    image = texture(12, 12)
    across = np.array([[-1, 0, 1]] * 3, np.float32)
    gradients = sum(np.abs(cv2.filter2D(image, -1, k)).clip(max=1) / 2 for k in (across, across.T))
    weights = np.array([0.2126, 0.7152, 0.0722])
    want = image + image / (image @ weights)[..., None] * (gradients @ weights)[..., None]
    got = edge_image(as_batch(image))[0].permute(1, 2, 0).numpy()
    assert largest_difference(got[1:-1, 1:-1], want[1:-1, 1:-1]) < 1e-5


def test_the_haar_merge_undoes_the_split():
    image = as_batch(texture(6, 8))
    average, *details = haar_split(image)
    assert torch.allclose(average, 2 * torch.nn.functional.avg_pool2d(image, 2))
    assert torch.allclose(haar_merge([average, *details]), image, atol=1e-6)


def test_the_baselines_bicubic_is_pillows():
    image = texture(7, 9)
    got = bicubic_x4(as_batch(image))[0].permute(1, 2, 0).numpy()
    assert largest_difference(got, bicubic(image, 28, 36)) < 1e-5


@pytest.mark.parametrize("kind", [EdgeNet, WaveletNet])
def test_a_graft_starts_as_compact_exactly(kind):
    compact, generator, image = load_generator(CATALOGUE["compact"].weights), kind(), texture(9, 9)
    graft(compact, generator)
    assert largest_difference(generator.run(image), compact.run(image)) < 1e-4
    with pytest.raises(ModelError, match="compact's own shape"):
        graft(load_generator(CATALOGUE["tiny"].weights), generator)
