"""The models that can be trained, and those whose weights ship. This does not import torch."""

from dataclasses import dataclass
from pathlib import Path

from rs_engine.errors import ModelError


@dataclass(frozen=True)
class Entry:
    name: str
    architecture: str
    summary: str

    @property
    def weights(self) -> Path:
        if self.name not in SHIPPED:
            raise ModelError(
                f"{self.name} is a baseline with no trained weights: train it with rs-train, "
                "and give the result as --weights"
            )
        return Path(__file__).with_name("weights") / f"{self.name}.safetensors"


def _by_name(*entries: Entry) -> dict[str, Entry]:
    return {entry.name: entry for entry in entries}


SHIPPED = _by_name(
    Entry("rrdb_wgan", "Rrdb", "x4, 23 residual-in-residual dense blocks: the largest"),
    Entry("edge_gan", "EdgeNet", "x4, residual dense blocks on the image and on its edges"),
    Entry("wavelet_gan", "WaveletNet", "x4, one subnet for each Haar sub-band"),
    Entry("compact", "Compact", "x4, 16 layers of 64 channels: the default"),
    Entry("tiny", "Compact", "x4, 8 layers of 32 channels: for video"),
    Entry("nano", "Compact", "x4, 5 layers of 16 channels: the fastest, in place of cubic"),
    Entry("cloud_gan", "CloudNet", "cloud masks, from a fully convolutional AlexNet"),
)
BASELINES = _by_name(
    Entry("srgan", "Srgan", "x4 baseline, 16 residual blocks and a discriminator"),
    Entry("srcnn", "Srcnn", "x4 baseline, 3 layers after bicubic"),
    Entry("fsrcnn", "Fsrcnn", "x4 baseline, an hourglass and a transposed convolution"),
    Entry("espcn", "Espcn", "x4 baseline, 3 layers and a pixel shuffle"),
    Entry("vdsr", "Vdsr", "x4 baseline, 20 layers after bicubic"),
    Entry("fcn", "Fcn", "cloud baseline, FCN-8s"),
)
CATALOGUE = SHIPPED | BASELINES


def find(name: str) -> Entry:
    if name not in CATALOGUE:
        raise ModelError(f"there is no model {name!r}: choose from {', '.join(CATALOGUE)}")
    return CATALOGUE[name]
