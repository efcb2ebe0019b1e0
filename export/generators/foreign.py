"""Other people's upscalers, as spandrel builds them from their tensors."""

from typing import Any

import torch
from torch import Tensor

from rs_engine.errors import ModelError
from rs_engine.pixels import round_up
from rs_export.generators.base import Generator, State


class Foreign(Generator):
    """Any picture-to-picture network that spandrel knows. Its code is spandrel's, not a file's."""

    def __init__(self, descriptor: Any) -> None:
        super().__init__()
        needs = descriptor.size_requirements
        self.network, self.architecture = descriptor.model, str(descriptor.architecture.name)
        self.bands, self.scale = descriptor.input_channels, descriptor.scale
        self.size_multiple = round_up(max(needs.minimum, 1), needs.multiple_of)
        self._call = descriptor._call_fn  # its __call__ pads and clamps, which tiling does here

    @classmethod
    def shaped_like(cls, state: State) -> "Foreign":
        """With its weights loaded."""
        from spandrel import ImageModelDescriptor, ModelLoader

        descriptor = ModelLoader("cpu").load_from_state_dict(dict(state))
        is_upscaler = (
            isinstance(descriptor, ImageModelDescriptor) and descriptor.purpose != "FaceSR"
        )
        if not is_upscaler or descriptor.input_channels != descriptor.output_channels:
            raise ModelError(f"this {descriptor.architecture.name} network is not an upscaler")
        if len(state) > len(descriptor.model.state_dict()):
            raise ValueError("some of its tensors find no place")
        generator = cls(descriptor).float().eval().requires_grad_(False)
        generator._fold_branches()
        return generator

    def forward(self, image: Tensor) -> Tensor:
        result: Tensor = self._call(self.network, image)
        return result

    @torch.no_grad()
    def _fold_branches(self) -> None:
        """SPAN and its kin fold their branches on every call, which cannot be exported."""
        for module in self.modules():
            if callable(fold := getattr(module, "update_params", None)):
                fold()
                vars(module)["update_params"] = _folded


def _folded() -> None:
    """Stands in for the folding, once it is done."""
