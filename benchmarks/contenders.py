"""Who can be timed, and who is by default."""

from typing import Literal, TypeAlias

Name: TypeAlias = Literal["fused", "cuda", "cpu", "eager", "compile", "onnxruntime"]

ON_A_GPU: tuple[Name, ...] = ("fused", "cuda", "eager", "compile", "onnxruntime")
ON_A_CPU: tuple[Name, ...] = ("cpu", "eager", "compile", "onnxruntime")
