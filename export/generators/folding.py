"""A generator as it runs after training."""

import copy

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from rs_export.generators.base import Generator
from rs_export.generators.centred import CentredConv


def folded(generator: Generator) -> Generator:
    """A copy in which batch norms and centring have become plain convolution weights."""
    plain = copy.deepcopy(generator)
    for name, module in list(plain.named_modules()):
        if isinstance(module, CentredConv):
            plain.set_submodule(name, module.folded())
        elif isinstance(module, nn.Sequential) and isinstance(norm := module[-1], nn.BatchNorm2d):
            layer = module[0]
            assert isinstance(layer, nn.Conv2d | nn.ConvTranspose2d)
            module[0] = fuse_conv_bn_eval(layer, norm, isinstance(layer, nn.ConvTranspose2d))
            module[1] = nn.Identity().eval()
    return plain
