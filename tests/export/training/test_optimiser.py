import copy

import torch
from torch import nn

from rs_export.training.optimiser import ConvMuon


def test_kernels_in_a_batch_move_as_torchs_own_muon_moves_each():
    torch.manual_seed(0)
    shapes = [(8, 16, 3), (8, 16, 3), (8, 32, 1)]  # the last is taller than it is wide
    layers = nn.Sequential(nn.Conv2d(3, 8, 3), *(nn.Conv2d(*s, bias=False) for s in shapes))
    kernels = [layer.weight for layer in layers[1:]]
    starts = [kernel.detach().flatten(1).clone() for kernel in kernels]
    matrices = copy.deepcopy(starts)
    ours = ConvMuon(layers.parameters())
    ours.param_groups[0]["lr"] = 0.01
    theirs = torch.optim.Muon(matrices, 0.01, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for size, (kernel, matrix) in enumerate(zip(kernels, matrices, strict=True)):
            kernel.grad = 10**size * torch.randn_like(kernel)
            matrix.grad = kernel.grad.flatten(1)
        ours.step()
        theirs.step()
    for kernel, matrix, start in zip(kernels, matrices, starts, strict=True):
        assert (kernel.flatten(1) - matrix).norm() < 0.05 * (matrix - start).norm()
