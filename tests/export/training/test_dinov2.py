import torch
from torch import nn
from torch.nn import functional

from rs_export.training.features import Features

_WIDTH = 128


def test_its_features_are_those_of_torchs_own_transformer(tmp_path):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(_WIDTH, 2, 32, 0, "gelu", 1e-6, True, norm_first=True)
    embed, attention = nn.Conv2d(3, _WIDTH, 14, 14), layer.self_attn
    summary, places = torch.randn(1, 1, _WIDTH), torch.randn(1, 5, _WIDTH)
    modules = {"norm1": layer.norm1, "norm2": layer.norm2, "mlp.fc1": layer.linear1}
    modules |= {"mlp.fc2": layer.linear2, "attention.output.dense": attention.out_proj}
    modules = {f"encoder.layer.0.{name}": module for name, module in modules.items()}
    modules |= {"embeddings.patch_embeddings.projection": embed, "layernorm": layer.norm1}
    state = {f"{n}.{part}": x for n, m in modules.items() for part, x in m.state_dict().items()}
    state |= {"embeddings.cls_token": summary, "embeddings.position_embeddings": places}
    state |= {f"encoder.layer.0.layer_scale{i}.lambda1": torch.ones(_WIDTH) for i in (1, 2)}
    for part in ("weight", "bias"):
        thirds = getattr(attention, f"in_proj_{part}").detach().chunk(3)
        for name, third in zip(("query", "key", "value"), thirds, strict=True):
            state[f"encoder.layer.0.attention.attention.{name}.{part}"] = third
    torch.save(state, tmp_path / "dinov2.pth")

    image = torch.rand(2, 3, 28, 28)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    tokens = torch.cat(
        [summary.repeat(2, 1, 1), embed((image - mean) / deviation).flatten(2).mT], 1
    )
    expected = functional.layer_norm(layer(tokens + places), [_WIDTH])[:, 1:]
    found = Features(str(tmp_path / "dinov2.pth"), torch.device("cpu"))(image)
    assert torch.allclose(found, expected, atol=1e-4)
