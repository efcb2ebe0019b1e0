"""Readies one model for timing: exported, in INT8, and with its kernels compiled."""

import sys
from pathlib import Path

from rs_bench.machine import find_gpu
from rs_bench.subject import prepared
from rs_calib.quantiser import Quantiser
from rs_engine.backends.fused.plan import compile_ahead
from rs_engine.selection.drift import tiles_for
from rs_engine.selection.loading import load_model

_TILES, _SIDE = 4, 32  # enough for a plan that runs as a real one would, if not as exactly


def prepare(name: str, int8: Path) -> str:
    with prepared(name, None, None) as subject:
        model = subject.model()
        if subject.int8:
            quantised = subject.model("int8")
        else:
            quantiser = Quantiser(
                model, tiles_for(model.info, _TILES, _SIDE, _SIDE), lambda _: None
            )
            quantised = quantiser.write(quantiser.layers)
    int8.write_bytes(quantised.to_bytes())
    forms, gpu = (model, load_model(int8)), find_gpu()
    kernels = sum(compile_ahead(form, gpu.capability, fallbacks=False) for form in forms if gpu)
    return f"{kernels} kernels compiled"


if __name__ == "__main__":
    print(prepare(sys.argv[1], Path(sys.argv[2])))
