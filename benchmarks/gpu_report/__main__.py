"""Plans the report's steps, most valuable first, and shares the time among them."""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from rs_bench.gpu_report.page import page
from rs_bench.gpu_report.steps import Ended, Step, gpu_goes_idle, run
from rs_bench.machine import find_gpu
from rs_engine.cli import console
from rs_engine.errors import InputError
from rs_engine.system.atomic import atomic_path
from rs_engine.system.libraries import installed

app = console.new_app()

# By how long each takes to time, which is mostly torch.compile's compiling.
_SHARES = {
    "rrdb_wgan": 110,
    "compact": 45,
    "tiny": 25,
    "nano": 20,
    "edge_gan": 40,
    "wavelet_gan": 35,
    "cloud_gan": 25,
}
_UNTIMED_SHARE = 0.27  # of the whole, for the tests and the compiling, which run side by side


@app.command()
def report(
    output: Annotated[Path, Option("--output", "-o", help="A folder.")] = Path("gpu-report"),
    minutes: Annotated[float, Option(min=0, help="For the whole report.")] = 8.7,
    model: Annotated[list[str] | None, Option(help="Only these models. Repeatable.")] = None,
    photo: Annotated[Path, Option(help="A real picture.")] = Path("docs/figures/before_after.jpg"),
    tests: Annotated[Path, Option(help="Where the GPU tests are.")] = Path(
        "tests/engine/backends/test_on_gpu.py"
    ),
) -> None:
    """Test and time this machine's GPU, and write one page. With no GPU it rehearses on the CPU."""
    deadline, on_gpu = time.monotonic() + 60 * minutes, find_gpu() is not None
    models = model or (list(_SHARES) if on_gpu else ["nano"])
    if unknown := set(models) - set(_SHARES):
        raise InputError(f"{', '.join(unknown)} is not one of {', '.join(_SHARES)}")
    main = "compact" if "compact" in models else models[0]
    output.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("RS_ENGINE_CACHE", str(output.absolute() / "cache"))
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # the machine's own may be broken
    ended: list[Ended] = []

    def keep(step: Ended) -> None:
        ended.append(step)
        console.say(f"{step.name}: {step.verdict} in {step.seconds:.0f} s. {step.last_line}")
        with atomic_path(output / "report.md") as draft:
            draft.write_text(page(ended, output, is_rehearsal=not on_gpu), "utf-8")

    untimed = [
        Step("tests", ["pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", tests]),
        Step("photo", [f"{__package__}.photo", main, photo]),
        *(Step(f"prepare-{m}", [f"{__package__}.prepare", m, _int8(output, m)]) for m in models),
    ]
    with ThreadPoolExecutor(len(untimed)) as pool:
        limit = 60 * minutes * _UNTIMED_SHARE
        for future in as_completed([pool.submit(run, step, output, limit) for step in untimed]):
            keep(future.result())
    timed = list(_timed(models, main, output, on_gpu))
    for i, step in enumerate(timed):
        (output / f"{step.name}.json").unlink(missing_ok=True)
        if not gpu_goes_idle():
            keep(Ended(step.name, "not timed", 0, "something else is using the GPU"))
            continue
        # What a step does not use passes on to the rest.
        left = max(0, deadline - time.monotonic())
        end = run(step, output, left * step.share / sum(later.share for later in timed[i:]))
        keep(replace(end, last_line="") if end.verdict == "done" else end)  # its rows say it all
    console.say(f"wrote {output / 'report.md'}")


def _timed(models: Sequence[str], main: str, folder: Path, on_gpu: bool) -> Iterator[Step]:
    def speed(name: str, share: float, model: str, only: str, sizes: str, *more: str) -> Step:
        int8 = ["--int8", path] if (path := _int8(folder, model)).exists() else []
        command: list[object] = ["rs_bench.cli", "speed", "--model", model, *int8, "--only", only]
        command += ["--size", sizes if on_gpu else "48x32", "--json", folder / f"{name}.json"]
        return Step(name, [*command, "--no-cold", "--seconds", int(on_gpu), *more], share)

    has_tensorrt = on_gpu and (installed("tensorrt") or installed("tensorrt_rtx"))
    ours, rival = ("fused", "compile") if on_gpu else ("cpu", "onnxruntime")
    for model in models:
        yield speed(model, _SHARES[model], model, f"{ours},{rival}", "1024")
    for model in [m for m in models if m in (main, "rrdb_wgan")] if has_tensorrt else ():
        yield speed(f"tensorrt-{model}", _SHARES[model], model, "tensorrt", "1024")
    if on_gpu and not installed("triton"):  # as on a Jetson
        ours = "tensorrt"
    yield speed("sizes", 40, main, ours, "333x517,1920x1080,5472x3648")
    yield speed("latency", 20, main, ours, "1280x720", *["--seconds", "3"] * on_gpu)
    yield speed(
        "start-up", 30, main, ours, "256", "--cold", "--precision", "fp16" if on_gpu else "fp32"
    )


def _int8(folder: Path, model: str) -> Path:
    return folder / f"{model}.int8.onnx"


if __name__ == "__main__":
    console.run(app, extra="bench,export")
