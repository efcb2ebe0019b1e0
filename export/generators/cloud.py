"""cloud_gan: a narrow AlexNet made fully convolutional, with skips on the way back up."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rs_export.generators.base import CloudMasker, State, conv, full_precision, normalised

# Brightness and two colour differences, which are small and so are magnified.
_OPPONENTS = ((1 / 3, 1 / 3, 1 / 3), (3, 0, -3), (-3, 6, -3))
_NOISE_ENERGY = 2e-4


def _pooled(features: Tensor) -> Tensor:
    return functional.max_pool2d(features, 3, stride=2, padding=1)


def _doubling(inputs: int, outputs: int) -> nn.Module:
    return normalised(nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1))


class FirstLayer(nn.Module):
    """AlexNet's 11x11 layer and its response normalisation, made blind to gain and offset.

    Raw scenes have a tenth of the contrast of stretched ones. Their texture is taken apart from
    their contrast and their colour, so that what is learnt from one kind holds for the other.
    """

    def __init__(self, textures: int, outputs: int) -> None:
        super().__init__()
        self.texture = nn.Conv2d(3, textures, 11, bias=False)
        self.colour = nn.Conv2d(3, outputs - textures - 1, 4, stride=4)
        self.mix = normalised(conv(outputs, outputs, 1))

    def forward(self, image: Tensor) -> Tensor:
        kernels = self.texture.weight - self.texture.weight.mean((2, 3), keepdim=True)
        padded = functional.pad(image, [4] * 4, mode="replicate")
        responses = functional.conv2d(padded, kernels, stride=4)
        average = image.new_full((1, len(kernels), 5, 5), 1 / (25 * len(kernels)))
        energy = functional.conv2d(responses * responses, average, padding=2) + _NOISE_ENERGY
        parts = responses / energy.sqrt(), energy.log(), self.colour(image)
        mixed: Tensor = self.mix(torch.cat(parts, 1))
        return mixed


class Outline(nn.Module):
    """A narrow path at full and half size, which draws small clouds and the edges of large ones.

    AlexNet's first layer has a stride of 4, and blurs both.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.down2 = normalised(nn.Conv2d(8, width, 4, stride=2, padding=1))
        self.down4 = normalised(nn.Conv2d(width, 32, 4, stride=2, padding=1))
        self.mix4 = normalised(conv(32, 32))
        self.up2, self.mix2 = _doubling(32, width), normalised(conv(width, width))


class CloudNet(CloudMasker):
    """With no `outline` it is release 0.1's network."""

    signature = "fc6.0.weight"

    def __init__(self, classes: int = 1, outline: int = 16) -> None:
        super().__init__()
        self.classes, self.halo = classes, 224 if outline else 192
        self.conv1 = FirstLayer(24, 32)
        self.conv2 = normalised(conv(32, 64, 5))
        self.conv3 = normalised(conv(64, 128))
        self.conv4 = normalised(conv(128, 128))
        self.conv5 = normalised(conv(128, 128))
        self.fc6 = normalised(conv(128, 128))
        self.fc7 = normalised(conv(128, 128, 1))
        self.up16, self.up8, self.up4 = _doubling(128, 128), _doubling(128, 64), _doubling(64, 32)
        self.outline = Outline(outline) if outline else None
        self.up1 = (
            _doubling(outline, 8) if outline else normalised(nn.ConvTranspose2d(32, 8, 4, stride=4))
        )
        self.fine = conv(3, 8)
        self.score = conv(8, classes)

    @classmethod
    def shaped_like(cls, state: State) -> "CloudNet":
        return cls(len(state["score.weight"]), len(state.get("outline.down2.0.weight", ())))

    @torch.no_grad()
    def set_classes(self, classes: int) -> None:
        """Adds or drops the shadow output, and keeps what the others have learnt."""
        old, kept = self.score, min(classes, self.classes)
        self.score, self.classes = conv(old.in_channels, classes), classes
        for new, trained in zip(self.score.parameters(), old.parameters(), strict=True):
            new[:kept] = trained[:kept]

    def logits(self, image: Tensor) -> Tensor:
        with full_precision(image):
            opponents = image.new_tensor(_OPPONENTS)[..., None, None]
            image = functional.conv2d((image * 6 + 0.25).log(), opponents)
            coarse = self.conv1(image)
        fine = self.fine(image)
        if outline := self.outline:
            half = outline.down2(fine.relu()).relu()
            quarter = (coarse + outline.down4(half)).relu()
            features = outline.mix4(self._in_context(quarter)).relu()
            features = outline.mix2((outline.up2(features) + half).relu()).relu()
        else:
            features = self._in_context(coarse.relu())
        result: Tensor = self.score((self.up1(features) + fine).relu())
        return result

    def _in_context(self, quarter: Tensor) -> Tensor:
        """Down through AlexNet's layers, and back up to a quarter of the size."""
        eighth = self.conv2(_pooled(quarter)).relu()
        sixteenth = self.conv5(self.conv4(self.conv3(_pooled(eighth)).relu()).relu()).relu()
        features = self.fc7(self.fc6(_pooled(sixteenth)).relu()).relu()
        features = (self.up8((self.up16(features) + sixteenth).relu()) + eighth).relu()
        joined: Tensor = self.up4(features) + quarter
        return joined.relu()
