"""Every architecture, with the deep ones made shallow."""

import torch

from rs_export.generators.edge import EdgeNet
from rs_export.generators.rrdb import Rrdb
from rs_export.generators.wavelet import WaveletNet
from rs_export.training.recipes import RECIPES

_SHALLOW = {
    "rrdb_wgan": lambda: Rrdb(width=32, blocks=1),
    "edge_gan": lambda: EdgeNet(blocks=1, fusion_weight=0.5),
    "wavelet_gan": lambda: WaveletNet(depth=2, blocks=1),
}


def small_generator(name):
    torch.manual_seed(0)
    return _SHALLOW.get(name, RECIPES[name].generator)()


def write_vgg19(path):
    """Random and narrow, under torchvision's names."""
    torch.manual_seed(0)
    state = {}
    for layer in (0, 2, 5, 7, 10, 12, 14, 16, 34):
        state[f"features.{layer}.weight"] = torch.randn(8, 8 if layer else 3, 3, 3) / 6
        state[f"features.{layer}.bias"] = torch.full((8,), 0.1)
    torch.save(state, path)
    return str(path)
