"""Chooses each step's kernel."""

from typing import NamedTuple

from rs_engine.backends.fused.graph.network import MaxPool, Network, Pointwise, Step, WritePlanar
from rs_engine.backends.fused.launch.contract import Launch
from rs_engine.backends.fused.launch.hopper import HopperLaunch
from rs_engine.backends.fused.launch.plain import PointwiseLaunch, PoolLaunch, ReadLaunch
from rs_engine.backends.fused.launch.planar import ReadPlanarLaunch, WritePlanarLaunch
from rs_engine.backends.fused.launch.portable import SETTINGS, PortableLaunch
from rs_engine.cuda.context import HOPPER, Device
from rs_engine.pixels import DType


class Kernels(NamedTuple):
    """Which convolution kernel a plan uses wherever it can, and what that sums in."""

    name: str
    hopper: bool = False
    fp16_sums: bool = False


PORTABLE = Kernels("portable kernel")
ON_HOPPER = (Kernels("FP16 sums", True, True), Kernels("Hopper kernel", True), PORTABLE)


def kernels_for(capability: int) -> tuple[Kernels, ...]:
    """The fastest first."""
    return ON_HOPPER if capability == HOPPER else (PORTABLE,)


def launches_for(
    network: Network, dtype: DType, device: Device, kernels: Kernels
) -> list[list[Launch]]:
    """For each step, the launches that could do it. Hopper's best are known."""

    def launches(number: int, step: Step) -> list[Launch]:
        if isinstance(step, Pointwise):
            return [PointwiseLaunch(step)]
        if isinstance(step, MaxPool):
            return [PoolLaunch(step)]
        if isinstance(step, WritePlanar):
            return [WritePlanarLaunch(step, dtype)]
        if device.capability != HOPPER:
            return [PortableLaunch(step, dtype, setting) for setting in SETTINGS]
        if step.is_plain and kernels.hopper:
            # Each launch starts on the rows that the one before left in the L2 cache.
            return [HopperLaunch(step, dtype, device, (-1) ** (number + 1), kernels.fp16_sums)]
        return [PortableLaunch(step, dtype, SETTINGS[0])]

    steps = (launches(number, step) for number, step in enumerate(network.steps))
    read = ReadPlanarLaunch(network, dtype) if network.planar else ReadLaunch(network.image, dtype)
    return [[read], *steps]
