"""Counts a plan's INT8 convolutions, from its inspector or, with no GPU, from its build's log."""

import json
import re
from typing import Any, NamedTuple

_LOGGED = re.compile(
    r"LayerType: (\w+), Inputs: \[(.*?)\], Constants: .*?Outputs: \[(.*?)\], Tactic"
)


class Int8Layers(NamedTuple):
    """Convolutions that read INT8, and those of them that also write it."""

    reading: int
    writing: int

    @classmethod
    def of(cls, layers: list[tuple[str, Any, Any]]) -> "Int8Layers | None":
        """The counts, from each layer's kind, inputs and outputs. None with no convolution."""
        # Its graph compiler calls a convolution a correlation.
        convs = [ends for kind, *ends in layers if re.search("conv|correlation", kind, re.I)]
        marks = [["int8" in str(end).lower() for end in ends] for ends in convs]
        return cls(sum(mark[0] for mark in marks), sum(map(all, marks))) if convs else None

    @classmethod
    def in_log(cls, log: str) -> "Int8Layers | None":
        return cls.of(_LOGGED.findall(log))

    @classmethod
    def in_inspection(cls, text: str) -> "Int8Layers | None":
        layers = [layer for layer in json.loads(text)["Layers"] if layer.get("Inputs")]
        return cls.of([(str(x.get("LayerType")), x["Inputs"][0], x.get("Outputs")) for x in layers])
