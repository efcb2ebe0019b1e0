"""A real photo through Engine as it sets itself up here, compared with FP32 on the CPU."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from rs_engine import Engine
from rs_engine.selection.drift import Drift

_LONGEST_SIDE = 1024


def compare(model: str, photo: Path) -> str:
    frame = np.array(Image.open(photo).convert("RGB"))[:_LONGEST_SIDE, :_LONGEST_SIDE]
    with Engine(model) as engine, Engine(model, backend="cpu", precision="fp32") as exact:
        # Twice, since a shape runs as a captured graph from its second time on.
        drift = Drift.between(engine.map([frame] * 2), [exact(frame)] * 2)
        with engine.runner.using_plan() as plan:
            kernels = f", {plan.kernels.name}" if hasattr(plan, "kernels") else ""
        return f"{engine}{kernels}; from FP32: {drift}"


if __name__ == "__main__":
    print(compare(sys.argv[1], Path(sys.argv[2])))
