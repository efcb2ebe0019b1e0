"""The kernels compile for real GPUs, and take the arguments that their launches pass."""

import ctypes
import re
import subprocess
from collections import defaultdict

import numpy as np
import pytest

from rs_engine.backends.fused import passes
from rs_engine.backends.fused.compiler import compile_variant
from rs_engine.backends.fused.edge_launch import ReadLaunch, WriteLaunch
from rs_engine.backends.fused.launches import launches_for
from rs_engine.backends.fused.lowering import lower
from rs_engine.backends.fused.network import Conv
from rs_engine.cuda.context import Device
from rs_engine.loading import load_model
from rs_engine.pixels import Shape
from support import graphs

triton = pytest.importorskip("triton")
SHARED_BYTES = {87: 99 << 10, 90: 227 << 10}


def dump(binary, option, folder):
    (folder / "kernel.cubin").write_bytes(binary.cubin)
    command = [triton.knobs.nvidia.cuobjdump.path, option, folder / "kernel.cubin"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def assert_takes(binary, arguments, folder):
    found = re.findall(
        r"Ordinal\s*: (\w+)\s+Offset\s*: \w+\s+Size\s*: (\w+)", dump(binary, "-elf", folder)
    )
    sizes = [size for _, size in sorted((int(n, 16), int(size, 16)) for n, size in found)]
    assert sizes == [*map(ctypes.sizeof, arguments), 8, 8]


@pytest.mark.parametrize(("capability", "tensor_cores"), [(90, "GMMA"), (87, "MMA")])
def test_convolutions(monkeypatch, tmp_path, capability, tensor_cores):
    monkeypatch.setattr(
        "rs_engine.backends.fused.conv_launch.tensor_map", lambda *_: (ctypes.c_byte * 128)()
    )
    dense = graphs.write(tmp_path, graphs.dense)
    models = [load_model("compact"), load_model(dense), load_model(graphs.write_int8(dense))]
    convs = [conv for model in models for conv in passes.optimise(lower(model)).steps]
    launches = launches_for(convs, Device(0, "", capability, 132, 0))
    for launch in {launch.variant.key: launch for launch in launches}.values():
        binary = compile_variant(launch.variant, capability)
        assert binary.shared_bytes <= SHARED_BYTES[capability]
        assert tensor_cores in dump(binary, "-sass", tmp_path)
        assert_takes(binary, launch.bind(Shape(1, 8, 8), defaultdict(int), 0)[1], tmp_path)


def test_the_other_kernels_of_the_cloud_model(tmp_path):
    steps = passes.optimise(lower(load_model("cloud_gan"))).steps
    steps = [step for step in steps if not (isinstance(step, Conv) and step.is_plain)]
    launches = launches_for(steps, Device(0, "", 90, 132, 0))
    assert {launch.variant.function for launch in launches} == {"conv", "pointwise", "max_pool"}
    for launch in {launch.variant.key: launch for launch in launches}.values():
        arguments = launch.bind(Shape(1, 32, 32), defaultdict(int), 0)[1]
        assert_takes(compile_variant(launch.variant, 90), arguments, tmp_path)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_edges(tmp_path, dtype):
    network, shape = lower(load_model("tiny")), Shape(1, 8, 8)
    read, write = ReadLaunch(network, np.dtype(dtype)), WriteLaunch(network, np.dtype(dtype))
    assert_takes(compile_variant(read.variant, 90), read.bind(shape, 0, 0)[1], tmp_path)
    assert_takes(compile_variant(write.variant, 90), write.bind(shape, 0, 0, 0)[1], tmp_path)
