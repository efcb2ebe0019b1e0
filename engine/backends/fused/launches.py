"""Chooses each step's kernel."""

from collections.abc import Sequence

from rs_engine.backends.fused.conv_launch import HopperLaunch, PortableLaunch
from rs_engine.backends.fused.launch import Launch
from rs_engine.backends.fused.network import MaxPool, Pointwise, Step
from rs_engine.backends.fused.plain_launch import PointwiseLaunch, PoolLaunch
from rs_engine.cuda.context import Device


def launches_for(steps: Sequence[Step], device: Device) -> list[Launch]:
    def launch(number: int, step: Step) -> Launch:
        if isinstance(step, Pointwise):
            return PointwiseLaunch(step)
        if isinstance(step, MaxPool):
            return PoolLaunch(step)
        if device.capability == 90 and step.is_plain:
            # Each launch starts on the rows that the one before left in the L2 cache.
            return HopperLaunch(step, device, direction=(-1) ** number)
        return PortableLaunch(step)

    return [launch(number, step) for number, step in enumerate(steps)]
