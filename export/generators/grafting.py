"""Starts edge_gan or wavelet_gan as an exact copy of a trained compact network.

Their other weights start silent, so training only has to find what those can add.
"""

import copy

import torch
from torch import Tensor, nn

from rs_engine.errors import ModelError
from rs_export.generators.base import Generator
from rs_export.generators.compact import Compact
from rs_export.generators.edge import EdgeNet
from rs_export.generators.wavelet import WaveletNet


@torch.no_grad()
def graft(compact: Compact, onto: Generator) -> None:
    def layout(network: nn.Module) -> dict[str, torch.Size]:
        return {name: x.shape for name, x in network.state_dict().items() if "weight" in name}

    if layout(compact) != layout(Compact()):
        raise ModelError("only a network of compact's own shape can start another model")
    if isinstance(onto, EdgeNet):
        _onto_edge(compact, onto)
    elif isinstance(onto, WaveletNet):
        _onto_wavelet(compact, onto)
    else:
        raise ModelError("only edge_gan and wavelet_gan can start from compact's weights")


def _onto_edge(compact: Compact, edge: EdgeNet) -> None:
    """Each block's four dense layers are the halves of two of compact's."""
    edge.main_first = copy.deepcopy(compact.first).requires_grad_()
    _copy(compact.last, edge.last)
    width = compact.first.out_channels
    for i, block in enumerate(edge.main):
        for j in range(4):
            layer, half = divmod(j, 2)
            weight, bias = _parameters(compact.body[2 * i + layer])
            dense, dense_bias = _silenced(block.get_submodule(f"dense.{j}"))
            dense[:, layer * width : (layer + 1) * width] = weight.chunk(2)[half]
            dense_bias += bias.chunk(2)[half]
        fuse, _ = _silenced(block.get_submodule("fuse"))
        fuse[:, :width, 0, 0], fuse[:, -width:, 0, 0] = -torch.eye(width), torch.eye(width)
    for joint in (*edge.borrow, edge.widen):
        _silenced(joint)


def _onto_wavelet(compact: Compact, wavelet: WaveletNet) -> None:
    """The first feature maps hold compact's output, which the split and the merge pass through."""
    wavelet.features[0] = copy.deepcopy(compact.first).requires_grad_()
    for trained, layer in zip(compact.body, list(wavelet.features)[1:], strict=True):
        _copy(trained, layer)
    # The coarse halves of row and column go to the subnets' shuffle, the fine ones to the merge.
    order = torch.arange(48).view(3, 2, 2, 2, 2).transpose(2, 3).flatten()
    for expand, last in zip(_parameters(wavelet.expand), _parameters(compact.last), strict=True):
        expand[:48] = last[order]
    for name, module in wavelet.subnets.named_modules():
        if name.endswith("second"):
            _silenced(module)
        elif name.endswith("last"):
            _silenced(module)[0][:, :12, 1, 1] = torch.eye(12)


def _parameters(layer: nn.Module) -> tuple[Tensor, Tensor]:
    """The weight and the bias, which is zero in a layer that has none."""
    assert isinstance(layer, nn.Conv2d)
    return layer.weight, torch.zeros(layer.out_channels) if layer.bias is None else layer.bias


def _copy(trained: nn.Module, layer: nn.Module) -> None:
    for source, target in zip(_parameters(trained), _parameters(layer), strict=True):
        target.copy_(source)


def _silenced(layer: nn.Module) -> tuple[Tensor, Tensor]:
    weight, bias = _parameters(layer)
    return weight.zero_(), bias.zero_()
