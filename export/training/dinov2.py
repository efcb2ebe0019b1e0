"""DINOv2's vision transformer, as a function of its published weights."""

from math import isqrt

import torch
from torch import Tensor
from torch.nn import functional

from rs_export.generators.base import State, count_keys

_HEAD_WIDTH, _EPSILON = 64, 1e-6


def patch_tokens(state: State, image: Tensor) -> Tensor:
    """The last layer's features, one row for each whole patch of a normalised image."""

    def pair(name: str) -> tuple[Tensor, Tensor]:
        return state[f"{name}.weight"], state[f"{name}.bias"]

    def normed(x: Tensor, name: str) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], *pair(name), _EPSILON)

    def attended(x: Tensor, name: str) -> Tensor:
        parts = (
            functional.linear(x, *pair(f"{name}.attention.{p}")) for p in ("query", "key", "value")
        )
        query, key, value = (
            torch.unflatten(p, 2, (-1, _HEAD_WIDTH)).transpose(1, 2) for p in parts
        )
        mixed = functional.scaled_dot_product_attention(query, key, value)
        return functional.linear(mixed.transpose(1, 2).flatten(2), *pair(f"{name}.output.dense"))

    weight, bias = pair("embeddings.patch_embeddings.projection")
    patches = functional.conv2d(image, weight, bias, stride=weight.shape[-1])
    places = state["embeddings.position_embeddings"]
    grid = torch.unflatten(places[:, 1:].mT, 2, (isqrt(places.shape[1] - 1), -1))
    patches = patches + functional.interpolate(grid, patches.shape[2:], mode="bicubic")
    summary = (state["embeddings.cls_token"] + places[:, :1]).expand(len(image), -1, -1)
    x = torch.cat([summary, patches.flatten(2).mT], 1)
    for number in range(count_keys(state, r"encoder\.layer\.\d+\.norm1\.weight")):
        layer = f"encoder.layer.{number}"
        change = attended(normed(x, f"{layer}.norm1"), f"{layer}.attention")
        x = x + state[f"{layer}.layer_scale1.lambda1"] * change
        hidden = functional.linear(normed(x, f"{layer}.norm2"), *pair(f"{layer}.mlp.fc1"))
        change = functional.linear(functional.gelu(hidden), *pair(f"{layer}.mlp.fc2"))
        x = x + state[f"{layer}.layer_scale2.lambda1"] * change
    return normed(x, "layernorm")[:, 1:]
