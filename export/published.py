"""Renames the tensors of published ESRGAN and SRVGGNetCompact checkpoints to ours."""

import re

from rs_export.generators.base import State

# ESRGAN's first release numbered its layers; its second named them, but not as Real-ESRGAN does.
_ESRGAN_NAMES = (
    (r"^model\.0\.", "conv_first."),
    (r"^model\.1\.sub\.(\d+)\.RDB(\d)\.conv(\d)\.0\.", r"body.\1.rdb\2.conv\3."),
    (r"^model\.1\.sub\.\d+\.", "conv_body."),
    (r"^RRDB_trunk\.(\d+)\.RDB(\d)\.", r"body.\1.rdb\2."),
    (r"^trunk_conv\.", "conv_body."),
    (r"^upconv(\d)\.", r"conv_up\1."),
    (r"^HRconv\.", "conv_hr."),
)


def with_our_names(state: State) -> State:
    state = {key.removeprefix("module."): tensor for key, tensor in state.items()}
    if "body.1.weight" in state and all(re.fullmatch(r"body\.\d+\.\w+", key) for key in state):
        return _from_srvgg(state)
    # After the trunk come as many doublings as the scale needs, and then two more convolutions.
    ending = sorted({int(n[1]) for key in state if (n := re.match(r"model\.([2-9]|\d\d)\.", key))})
    names = [*(f"conv_up{i}" for i in range(1, len(ending) - 1)), "conv_hr", "conv_last"]
    numbered = [(rf"^model\.{n}\.", f"{name}.") for n, name in zip(ending, names, strict=False)]
    return {_renamed(key, [*_ESRGAN_NAMES, *numbered]): tensor for key, tensor in state.items()}


def _renamed(key: str, names: list[tuple[str, str]]) -> str:
    for pattern, replacement in names:
        key = re.sub(pattern, replacement, key)
    return key


def _from_srvgg(state: State) -> State:
    """Its one list alternates convolutions and PReLUs."""
    last = max(int(key.split(".")[1]) for key in state)

    def rename(key: str) -> str:
        _, number, kind = key.split(".")
        layer, is_activation = divmod(int(number), 2)
        if is_activation:
            return f"activations.{layer}.{kind}"
        return {0: "first", last // 2: "last"}.get(layer, f"body.{layer - 1}") + f".{kind}"

    return {rename(key): tensor for key, tensor in state.items()}
