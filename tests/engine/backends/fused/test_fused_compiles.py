"""The kernels compile for real GPUs, keep their synchronisation, and take what launches pass."""

import ctypes
import re
import subprocess
from collections import defaultdict
from dataclasses import replace

import pytest

from rs_engine import BackendError
from rs_engine.backends.contract import BYTES, FLOATS, Buffers
from rs_engine.backends.fused import compiler
from rs_engine.backends.fused.graph import passes
from rs_engine.backends.fused.graph.lowering import lower
from rs_engine.backends.fused.launch import hopper
from rs_engine.backends.fused.launch.choice import kernels_for, launches_for
from rs_engine.backends.fused.launch.contract import Addresses
from rs_engine.config import EngineConfig
from rs_engine.cuda.context import Context, Device
from rs_engine.cuda.kernel import Binary, Kernel
from rs_engine.models.conventions import with_pixel_format
from rs_engine.pixels import Shape
from rs_engine.selection.loading import load_model
from support import graphs

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.slow
SHARED_BYTES = {87: 99 << 10, 90: 227 << 10}
ELF_ABI_VERSION = 8  # where it is in the header. CUDA 13 writes 8 there
STEPS = {
    "mbarrier.init": "i",
    "fence.proxy.async": "f",
    "griddepcontrol.launch_dependents": "l",
    "griddepcontrol.wait": "p",
    "mbarrier.arrive.expect_tx": "e",
    "cp.async.bulk": "t",
    "mbarrier.try_wait": "w",
    "wgmma.mma_async": "m",
    "wgmma.wait_group": "d",
    "bar.sync": "|",
    "barrier.sync": "|",
}


def dump(binary, option, folder):
    (folder / "kernel.cubin").write_bytes(binary.cubin)
    command = [triton.knobs.nvidia.cuobjdump.path, option, folder / "kernel.cubin"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def assert_takes(binary, launch, folder):
    """By the cubin's own table of parameters, which the one read from the PTX must equal."""
    at = Addresses(defaultdict(int), 0, Buffers(0, 0, 0, 0))
    _, arguments = launch.bind(Shape(1, 32, 32), at)
    found = re.findall(
        r"Ordinal\s*: (\w+)\s+Offset\s*: \w+\s+Size\s*: (\w+)", dump(binary, "-elf", folder)
    )
    sizes = [size for _, size in sorted((int(n, 16), int(size, 16)) for n, size in found)]
    assert sizes == binary.parameter_sizes == [*map(ctypes.sizeof, arguments), 8, 8]


def assert_synchronises_as_designed(variant):
    """The order of mbarrier, TMA, WGMMA and PDL steps in the PTX, as in Triton 3.6."""
    with compiler._toolchain(90) as options:
        ptx = compiler.compiled(variant, 90, options).asm["ptx"]
    steps = "".join(STEPS[name] for name in re.findall("|".join(map(re.escape, STEPS)), ptx))
    refill = f"et{{{len(variant.parameters['sources'])}}}"
    stages, row = variant.constants["STAGES"], f"wm+d{refill}"
    loads, rows = f"({refill}){{1,{stages}}}", f"w({row}){{2,}}"  # the loads may stay a loop
    # One worker's loops may be laid out after the other's, or its first loads before them.
    workers = f"(p{loads}{rows}p|p{refill}p{loads}{rows}){loads}{rows}"
    whole = f"li{{{2 * stages + 1}}}fet+{workers}"
    assert re.fullmatch(whole, steps.replace("|", ""))
    assert steps.count("d") == 8
    assert "de" not in steps, "a stage is refilled while some warp may still be reading it"
    assert not re.search("i[^|]*[wt]", steps), "an mbarrier is used before all can see it"


def distinct_launches(networks, capability, dtype=BYTES):
    device, kernels = Device(0, "", capability, 132, 0), kernels_for(capability)[0]
    choices = [
        each for network in networks for each in launches_for(network, dtype, device, kernels)
    ]
    launches = {each[0].variant.key: each[0] for each in choices}
    binaries = compiler.compile_all([launch.variant for launch in launches.values()], capability)
    return [(launch, binaries[key]) for key, launch in launches.items()]


@pytest.fixture(autouse=True)
def no_driver(monkeypatch):
    monkeypatch.setattr(hopper, "tensor_map", lambda *_: (ctypes.c_byte * 128)())


@pytest.mark.parametrize("capability", [90, 87])
def test_convolutions(tmp_path, capability):
    dense = graphs.write(tmp_path, graphs.dense)
    models = [load_model("compact"), load_model(dense), load_model(graphs.write_int8(dense))]
    networks = [passes.optimise(lower(model)) for model in models]
    for launch, binary in distinct_launches(networks, capability)[1:]:
        assert binary.shared_bytes <= SHARED_BYTES[capability]
        code = dump(binary, "-sass", tmp_path)
        # When it is short of registers, the assembler waits after every product. The portable
        # kernel waits after each tap, which in a first layer is two products.
        products_a_wait = 2 if launch.variant.module == "conv_hopper" else 1.5
        assert code.count("MMA") > products_a_wait * code.count("WARPGROUP.DEPBAR")
        assert binary.cubin[ELF_ABI_VERSION] < 8, "a driver before 580 would refuse it"
        assert_takes(binary, launch, tmp_path)
        if launch.variant.module == "conv_hopper":
            assert_synchronises_as_designed(launch.variant)


def test_the_other_kernels_and_float_pixels(tmp_path):
    clouds, tiny = (passes.optimise(lower(load_model(name))) for name in ("cloud_gan", "tiny"))
    found = distinct_launches([clouds], 87, FLOATS) + distinct_launches([tiny], 90, FLOATS)[-1:]
    functions = {launch.variant.function for launch, _ in found}
    assert functions == {"read_image", "conv", "pointwise", "max_pool"}
    for launch, binary in found:
        assert_takes(binary, launch, tmp_path)


def test_the_kernels_that_nv12_adds(tmp_path):
    model = with_pixel_format(load_model("nano"), EngineConfig(pixel_format="nv12"))
    network = passes.optimise(lower(model))
    found = distinct_launches([replace(network, steps=network.steps[-4:])], 90)
    assert {"read_planar", "write_planar"} <= {launch.variant.function for launch, _ in found}
    for launch, binary in found:
        assert binary.shared_bytes <= SHARED_BYTES[90]
        assert_takes(binary, launch, tmp_path)


@pytest.mark.parametrize("taken", [[8, 8, 8, 8], [8, 4, 4, 8], [8]])
def test_a_kernel_that_takes_other_arguments_is_never_launched(fake_gpu, taken):
    context = Context(Device.find(0))
    with context:
        kernel = Kernel(Binary("k", b"", 4, 0, taken))
        with pytest.raises(BackendError, match=r"takes arguments of .* not \[8, 4\]"):
            kernel.launch(None, 1, [ctypes.c_uint64(0), ctypes.c_int32(0)])
        kernel.close()
    context.close()
