"""The trained models that ship with the project. Importing this does not import torch."""

from dataclasses import dataclass
from pathlib import Path

from rs_engine.errors import ModelError


@dataclass(frozen=True)
class Entry:
    name: str
    architecture: str
    summary: str

    @property
    def weights(self) -> Path:
        return Path(__file__).with_name("weights") / f"{self.name}.safetensors"


CATALOGUE = {
    entry.name: entry
    for entry in (
        Entry("rrdb_wgan", "Rrdb", "x4, 23 residual-in-residual dense blocks: the best picture"),
        Entry("compact", "Compact", "x4, 16 layers of 64 channels: the default"),
        Entry("tiny", "Compact", "x4, 8 layers of 32 channels: the fastest"),
    )
}


def find(name: str) -> Entry:
    if name not in CATALOGUE:
        raise ModelError(f"there is no model {name!r}: choose from {', '.join(CATALOGUE)}")
    return CATALOGUE[name]
