"""The network whose features the perceptual loss, or a judge of it, compares."""

import os
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from rs_engine.errors import ModelError, reported_as
from rs_export.checkpoints import read_tensors
from rs_export.generators.base import State
from rs_export.training.dinov2 import patch_tokens

_ON_THE_HUB = {
    "vgg19": "timm/vgg19.tv_in1k",
    "vgg16": "timm/vgg16.tv_in1k",
    "resnet18": "timm/resnet18.a1_in1k",
    "dinov2": "facebook/dinov2-small",
}
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# As torchvision numbers their layers, up to the third stage's last ReLU.
_VGG_STAGES = {"vgg19": ((0, 2), (5, 7), (10, 12, 14, 16)), "vgg16": ((0, 2), (5, 7), (10, 12, 14))}
_DEEPEST = {
    "vgg19": "features.34.weight",
    "vgg16": "features.26.weight",
    "resnet18": "layer4.1.conv2.weight",
    "dinov2": "encoder.layer.0.layer_scale2.lambda1",
}
_UNUSED = ("layer3.", "layer4.", "fc.", "classifier.", "pre_logits.", "head.")


class Features:
    """A feature network: vgg19, vgg16, resnet18, dinov2, or a file of one as it is published."""

    def __init__(self, source: str, device: torch.device) -> None:
        state, _ = read_tensors(_fetch(source) if source in _ON_THE_HUB else Path(source))
        self.name = next((name for name, key in _DEEPEST.items() if key in state), "")
        if not self.name or "layer1.2.bn1.bias" in state:
            raise ModelError(f"{source} holds neither VGG-19 nor ResNet-18 nor VGG-16 nor DINOv2")
        self._run = {"resnet18": self._resnet18, "dinov2": self._dinov2}.get(self.name, self._vgg)
        self._state: State = {
            name: tensor.to(device, torch.float32)
            for name, tensor in state.items()
            if not name.startswith(_UNUSED)
        }
        self._mean, self._deviation = torch.tensor([_MEAN, _DEVIATION], device=device)[
            ..., None, None
        ]
        with reported_as(ModelError, f"{source} is not a whole {self.name}"):
            self(torch.zeros(1, 3, 16, 16, device=device))

    def __call__(self, image: Tensor) -> Tensor:
        return self._run((image - self._mean) / self._deviation)

    def distance(self, image: Tensor, truth: Tensor) -> Tensor:
        return functional.mse_loss(self(image).float(), self(truth).float())

    def _vgg(self, x: Tensor) -> Tensor:
        for stage, layers in enumerate(_VGG_STAGES[self.name]):
            x = functional.max_pool2d(x, 2) if stage else x
            for layer in layers:
                x = self._convolve(x, f"features.{layer}").relu()
        return x

    def _dinov2(self, x: Tensor) -> Tensor:
        return patch_tokens(self._state, x)

    def _resnet18(self, x: Tensor) -> Tensor:
        """Up to the end of its second stage."""
        x = functional.max_pool2d(self._normed(x, "conv1", "bn1", stride=2).relu(), 3, 2, 1)
        for block in ("layer1.0.", "layer1.1.", "layer2.0.", "layer2.1."):
            stride = 2 if block == "layer2.0." else 1
            inner = self._normed(x, block + "conv1", block + "bn1", stride).relu()
            if stride > 1:
                x = self._normed(x, block + "downsample.0", block + "downsample.1", stride)
            x = (x + self._normed(inner, block + "conv2", block + "bn2")).relu()
        return x

    def _convolve(self, x: Tensor, layer: str, stride: int = 1) -> Tensor:
        weight, bias = self._state[f"{layer}.weight"], self._state.get(f"{layer}.bias")
        return functional.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)

    def _normed(self, x: Tensor, layer: str, norm: str, stride: int = 1) -> Tensor:
        mean, variance, gain, bias = (
            self._state[f"{norm}.{part}"]
            for part in ("running_mean", "running_var", "weight", "bias")
        )
        return functional.batch_norm(self._convolve(x, layer, stride), mean, variance, gain, bias)


def _fetch(name: str) -> Path:
    """The hub is asked only for a file that is not yet in its cache."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, file = _ON_THE_HUB[name], "model.safetensors"
    if isinstance(cached := try_to_load_from_cache(repository, file), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, file, token=False))
    except Exception as error:  # the hub's errors share no base class
        cause, others = str(error).partition("\n")[0], sorted(_ON_THE_HUB.keys() - {name})
        raise ModelError(
            f"cannot download {repository} from Hugging Face ({cause}): give its weights as "
            f"--features FILE, or name another network ({', '.join(others)})"
        ) from error
