"""Renames the tensors of published ESRGAN and SRVGGNetCompact checkpoints to ours."""

import re

from rs_export.generators.base import State

# ESRGAN's first release numbered its layers; its second named them, but not as Real-ESRGAN does.
_ESRGAN_NAMES = (
    (r"^model\.0\.", "conv_first."),
    (r"^model\.1\.sub\.(\d+)\.RDB(\d)\.conv(\d)\.0\.", r"body.\1.rdb\2.conv\3."),
    (r"^model\.1\.sub\.\d+\.", "conv_body."),
    (r"^model\.3\.", "conv_up1."),
    (r"^model\.6\.", "conv_up2."),
    (r"^model\.8\.", "conv_hr."),
    (r"^model\.10\.", "conv_last."),
    (r"^RRDB_trunk\.(\d+)\.RDB(\d)\.", r"body.\1.rdb\2."),
    (r"^trunk_conv\.", "conv_body."),
    (r"^upconv(\d)\.", r"conv_up\1."),
    (r"^HRconv\.", "conv_hr."),
)


def with_our_names(state: State) -> State:
    state = {key.removeprefix("module."): tensor for key, tensor in state.items()}
    if "body.1.weight" in state and all(re.fullmatch(r"body\.\d+\.\w+", key) for key in state):
        return _from_srvgg(state)
    return {_from_esrgan(key): tensor for key, tensor in state.items()}


def _from_esrgan(key: str) -> str:
    for pattern, replacement in _ESRGAN_NAMES:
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
