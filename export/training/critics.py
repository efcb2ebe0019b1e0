"""The networks that tell real from generated. Each gives one unbounded score a picture."""

from math import ceil

import torch
from torch import Tensor, nn

from rs_export.generators.base import LEAK, conv
from rs_export.generators.baselines import vgg_stage
from rs_export.generators.rrdb import DenseBlock


def srgan_critic(side: int) -> nn.Module:
    """SRGAN's discriminator. Its sigmoid is in the cross-entropy, so WGAN can leave it out."""
    layers: list[nn.Module] = []
    inputs = 3
    for i, outputs in enumerate((64, 64, 128, 128, 256, 256, 512, 512)):
        layers.append(nn.Conv2d(inputs, outputs, 3, stride=1 + i % 2, padding=1))
        layers += [nn.BatchNorm2d(outputs), nn.LeakyReLU(LEAK)] if i else [nn.LeakyReLU(LEAK)]
        inputs = outputs
    head = nn.Linear(inputs * ceil(side / 16) ** 2, 1024), nn.LeakyReLU(LEAK), nn.Linear(1024, 1)
    return nn.Sequential(*layers, nn.Flatten(), *head)


def dense_critic(side: int) -> nn.Module:
    """edge_gan's. It has no batch norm, which would tie each picture's gradient to the others'."""
    layers: list[nn.Module] = [conv(3, 32, gain=1), nn.LeakyReLU(LEAK)]
    for inputs in (32, 64, 64):
        layers += [nn.Conv2d(inputs, 64, 3, stride=2, padding=1), nn.LeakyReLU(LEAK)]
    blocks = (DenseBlock(64, 32, residual_scale=0.2) for _ in range(6))
    return nn.Sequential(*layers, *blocks, nn.Flatten(), nn.Linear(64 * ceil(side / 8) ** 2, 1))


class MaskCritic(nn.Module):
    """VGG-19 at a quarter the width, on an image and its mask, with one dense layer."""

    def __init__(self, side: int) -> None:
        super().__init__()
        shapes = ((4, 16, 2), (16, 32, 2), (32, 64, 4), (64, 128, 4), (128, 128, 4))
        self.stages = nn.Sequential(*(vgg_stage(*shape) for shape in shapes))
        self.dense = nn.Linear(128 * (side // 32) ** 2, 1)

    def forward(self, image_and_mask: Tensor) -> Tensor:
        score: Tensor = self.dense(torch.flatten(self.stages(image_and_mask), 1))
        return score
