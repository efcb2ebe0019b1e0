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


class CloudNet(CloudMasker):
    signature = "fc6.0.weight"
    halo = 192

    def __init__(self, classes: int = 1) -> None:
        super().__init__()
        self.classes = classes
        self.conv1 = FirstLayer(24, 32)
        self.conv2 = normalised(conv(32, 64, 5))
        self.conv3 = normalised(conv(64, 128))
        self.conv4 = normalised(conv(128, 128))
        self.conv5 = normalised(conv(128, 128))
        self.fc6 = normalised(conv(128, 128))
        self.fc7 = normalised(conv(128, 128, 1))
        self.up16, self.up8, self.up4 = _doubling(128, 128), _doubling(128, 64), _doubling(64, 32)
        self.up1 = normalised(nn.ConvTranspose2d(32, 8, 4, stride=4))
        self.fine = conv(3, 8)
        self.score = conv(8, classes)

    @classmethod
    def shaped_like(cls, state: State) -> "CloudNet":
        return cls(len(state["score.weight"]))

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
            quarter = self.conv1(image).relu()
        eighth = self.conv2(_pooled(quarter)).relu()
        sixteenth = self.conv5(self.conv4(self.conv3(_pooled(eighth)).relu()).relu()).relu()
        features = self.fc7(self.fc6(_pooled(sixteenth)).relu()).relu()
        for up, skip in (
            (self.up16, sixteenth),
            (self.up8, eighth),
            (self.up4, quarter),
            (self.up1, self.fine(image)),
        ):
            features = (up(features) + skip).relu()
        result: Tensor = self.score(features)
        return result
