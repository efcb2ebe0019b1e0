"""Random checkpoints in the published layouts, and what each layout is defined to compute."""

import torch
from torch.nn import functional

WIDTH, GROWTH = 8, 4


def _add_conv(state, name, inputs, outputs):
    generator = torch.Generator().manual_seed(len(state))
    state[f"{name}.weight"] = torch.randn(outputs, inputs, 3, 3, generator=generator) / (
        4 * inputs**0.5
    )
    state[f"{name}.bias"] = torch.rand(outputs, generator=generator) / 4


def _conv(state, name, x):
    return functional.conv2d(x, state[f"{name}.weight"], state[f"{name}.bias"], padding=1)


def srvgg(image, scale=4):
    state, x = {}, image
    for i, (inputs, outputs) in enumerate([(3, WIDTH), (WIDTH, WIDTH), (WIDTH, WIDTH)]):
        _add_conv(state, f"body.{2 * i}", inputs, outputs)
        state[f"body.{2 * i + 1}.weight"] = torch.linspace(-0.3, 1.2 + i, WIDTH)
        x = functional.prelu(_conv(state, f"body.{2 * i}", x), state[f"body.{2 * i + 1}.weight"])
    _add_conv(state, "body.6", WIDTH, 3 * scale**2)
    detail = functional.pixel_shuffle(_conv(state, "body.6", x), scale)
    return state, detail + functional.interpolate(image, scale_factor=scale)


REAL_ESRGAN = (
    "conv_first",
    "body.0.rdb{}.conv{}",
    "conv_body",
    "conv_up1",
    "conv_up2",
    "conv_hr",
    "conv_last",
)
ESRGAN = (
    "conv_first",
    "RRDB_trunk.0.RDB{}.conv{}",
    "trunk_conv",
    "upconv1",
    "upconv2",
    "HRconv",
    "conv_last",
)
FIRST_ESRGAN = (
    "model.0",
    "model.1.sub.0.RDB{}.conv{}.0",
    "model.1.sub.1",
    "model.3",
    "model.6",
    "model.8",
    "model.10",
)


def rrdb(image, names=REAL_ESRGAN, fold=1):
    state, (first, dense, trunk, up1, up2, large, last) = {}, names

    def layer(name, x, outputs=WIDTH, slope=1.0):
        _add_conv(state, name, x.shape[1], outputs)
        return functional.leaky_relu(_conv(state, name, x), slope)

    x = shallow = layer(first, functional.pixel_unshuffle(image, fold))
    for block in (1, 2, 3):
        seen = x
        for i in range(1, 5):
            seen = torch.cat([seen, layer(dense.format(block, i), seen, GROWTH, 0.2)], 1)
        x = x + 0.2 * layer(dense.format(block, 5), seen)
    x = shallow + layer(trunk, shallow + 0.2 * x)
    for name in (up1, up2):
        x = layer(name, functional.interpolate(x, scale_factor=2), slope=0.2)
    return state, layer(last, layer(large, x, slope=0.2), 3)
