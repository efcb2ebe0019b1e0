"""The networks that the four papers compare themselves with, all for RGB."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rs_export.generators.base import CloudMasker, Generator, conv, full_precision, normalised


def bicubic_x4(image: Tensor) -> Tensor:
    """Pillow's bicubic as a convolution, since backends disagree on a cubic Resize."""
    distance = (torch.arange(-2, 3) - (torch.arange(4)[:, None] - 1.5) / 4).abs()
    near, far = (
        (1.5 * distance - 2.5) * distance**2 + 1,
        -0.5 * (distance - 1) * (distance - 2) ** 2,
    )
    taps = torch.where(distance < 1, near, far) * (distance < 2)
    phases = (taps[:, None, :, None] * taps[None, :, None, :]).flatten(0, 1)
    kernels = (torch.eye(3)[:, None, :, None, None] * phases[:, None]).flatten(0, 1)
    # At the borders, the taps that fall inside are made to sum to 1.
    with full_precision(image):
        total = functional.conv2d(image, kernels.to(image.device), padding=2)
        weight = functional.conv2d(image * 0 + 1, kernels.to(image.device), padding=2)
    return functional.pixel_shuffle(total / weight, 4)


class Srcnn(Generator):
    """Dong et al. 2016, the 9-5-5 form."""

    signature = "srcnn.0.weight"

    def __init__(self) -> None:
        super().__init__()
        self.srcnn = nn.Sequential(
            conv(3, 64, 9), nn.ReLU(), conv(64, 32, 5), nn.ReLU(), conv(32, 3, 5)
        )

    def forward(self, image: Tensor) -> Tensor:
        result: Tensor = self.srcnn(bicubic_x4(image))
        return result


class Fsrcnn(Generator):
    """Dong et al. 2016, with d = 56, s = 12 and m = 4."""

    signature = "fsrcnn.0.weight"

    def __init__(self) -> None:
        super().__init__()
        shapes = [(3, 56, 5), (56, 12, 1), *[(12, 12, 3)] * 4, (12, 56, 1)]
        layers = (x for i, o, size in shapes for x in (conv(i, o, size, gain=1), nn.PReLU(o)))
        last = nn.ConvTranspose2d(56, 3, 9, stride=4, padding=3, output_padding=1)
        nn.init.normal_(last.weight, std=1e-3)
        self.fsrcnn = nn.Sequential(*layers, last)

    def forward(self, image: Tensor) -> Tensor:
        result: Tensor = self.fsrcnn(image)
        return result


class Espcn(Generator):
    """Shi et al. 2016."""

    signature = "espcn.0.weight"

    def __init__(self) -> None:
        super().__init__()
        self.espcn = nn.Sequential(
            conv(3, 64, 5), nn.Tanh(), conv(64, 32), nn.Tanh(), conv(32, 48), nn.PixelShuffle(4)
        )

    def forward(self, image: Tensor) -> Tensor:
        result: Tensor = self.espcn(image)
        return result


class Vdsr(Generator):
    """Kim et al. 2016: 20 layers that correct a bicubic enlargement."""

    signature = "vdsr.0.weight"

    def __init__(self) -> None:
        super().__init__()
        layers = (x for i in range(19) for x in (conv(64 if i else 3, 64, gain=1), nn.ReLU()))
        self.vdsr = nn.Sequential(*layers, conv(64, 3, gain=0.01))

    def forward(self, image: Tensor) -> Tensor:
        smooth = bicubic_x4(image)
        detail: Tensor = self.vdsr(smooth)
        return detail + smooth


class Srgan(Generator):
    """Ledig et al. 2017: 16 residual blocks with batch norm."""

    signature = "trunk_end.0.weight"

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Sequential(conv(3, 64, 9), nn.PReLU())
        self.blocks = nn.ModuleList(
            nn.Sequential(normalised(conv(64, 64)), nn.PReLU(), normalised(conv(64, 64)))
            for _ in range(16)
        )
        self.trunk_end = normalised(conv(64, 64))
        # Starting as its skip alone, the trunk does not drown the picture in noise.
        nn.init.constant_(self.trunk_end.get_parameter("1.weight"), 0.01)
        doublings = (x for _ in range(2) for x in (conv(64, 256), nn.PixelShuffle(2), nn.PReLU()))
        self.tail = nn.Sequential(*doublings, conv(64, 3, 9))

    def forward(self, image: Tensor) -> Tensor:
        features = shallow = self.head(image)
        for block in self.blocks:
            features = features + block(features)
        result: Tensor = self.tail(self.trunk_end(features) + shallow)
        return result


class Fcn(CloudMasker):
    """Long et al. 2015: FCN-8s, on a VGG-16 of a quarter the width, with batch norm."""

    signature = "scores.0.weight"
    halo = 256

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            vgg_stage(*shape)
            for shape in ((3, 16, 2), (16, 32, 2), (32, 64, 3), (64, 128, 3), (128, 128, 3))
        )
        self.head = nn.Sequential(
            normalised(conv(128, 128, 7)), nn.ReLU(), normalised(conv(128, 128, 1)), nn.ReLU()
        )
        self.scores = nn.ModuleList(conv(width, 1, 1) for width in (128, 128, 64))
        self.ups = nn.ModuleList(_bilinear(factor) for factor in (2, 2, 8))

    def logits(self, image: Tensor) -> Tensor:
        pooled = [image]
        for stage in self.stages:
            pooled.append(stage(pooled[-1]))
        total: Tensor = self.ups[0](self.scores[0](self.head(pooled[5])))
        for i in (1, 2):
            total = self.ups[i](total + self.scores[i](pooled[5 - i]))
        return total


def vgg_stage(inputs: int, outputs: int, depth: int) -> nn.Sequential:
    layers = [normalised(conv(outputs if i else inputs, outputs)) for i in range(depth)]
    return nn.Sequential(*(x for layer in layers for x in (layer, nn.ReLU())), nn.MaxPool2d(2))


def _bilinear(factor: int) -> nn.ConvTranspose2d:
    layer = nn.ConvTranspose2d(1, 1, 2 * factor, stride=factor, padding=factor // 2, bias=False)
    ramp = 1 - (torch.arange(2 * factor) - factor + 0.5).abs() / factor
    layer.weight = nn.Parameter(torch.outer(ramp, ramp)[None, None])
    return layer
