"""Builds strongly typed plans, and keeps them in the cache."""

import hashlib
import importlib
import json
import logging
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from rs_engine.backends.tensorrt import library
from rs_engine.backends.tensorrt.layers import Int8Layers
from rs_engine.config import Precision
from rs_engine.cuda.context import Device
from rs_engine.errors import BackendError
from rs_engine.graph.edges import with_pixel_edges
from rs_engine.graph.names import IMAGE
from rs_engine.graph.precision import FLOAT, HALF
from rs_engine.models.model import Model
from rs_engine.pixels import DType, Shape
from rs_engine.system import cache

_log = logging.getLogger(__name__)
_SETTINGS_REVISION = "2"  # raise it when a change here would build another plan


@dataclass(frozen=True)
class Target:
    """The GPU that a plan is built for."""

    capability: int
    name: str | None = None  # of the GPU, if it is in this machine
    multiprocessors: int | None = None  # every Orin has the same name
    memory: int = field(default=8 << 30, repr=False)  # assumed, of a GPU that is not here

    @classmethod
    def of(cls, device: Device) -> "Target":
        return cls(device.capability, device.name, device.multiprocessors, device.memory)

    def check(self) -> None:
        found = library.load()
        if not found.rtx and self.name is None:
            raise BackendError(
                "only TensorRT for RTX builds for an absent GPU: build on the device"
            )
        if found.rtx and not hasattr(found.api.ComputeCapability, f"SM{self.capability}"):
            known = [name.lower() for name in dir(found.api.ComputeCapability) if name[:2] == "SM"]
            raise BackendError(
                f"{found.name} builds for {', '.join(known)}, not sm{self.capability}: "
                "Jetson and datacenter plans are built on the device, with TensorRT itself"
            )


@dataclass(frozen=True)
class Recipe:
    """All that a plan depends on. It takes any shape from one pixel up to `largest`."""

    model: Model
    precision: Precision
    dtype: DType
    largest: Shape
    target: Target

    def plan(self, *, rebuild: bool = False) -> bytes:
        found = library.load()
        self.target.check()
        graph = self.graph(FLOAT if self.precision == "fp32" else HALF)
        # An RTX plan serves every GPU of its generation.
        device = str(self.target.capability if found.rtx else self.target)
        digest = hashlib.sha256(graph).hexdigest()
        key = [found.name, _SETTINGS_REVISION, device, digest, str(self.profile())]
        plan = None if rebuild else cache.read(key)
        if plan is None:
            try:
                plan = self._build(graph)
            except BackendError as error:
                if self.precision != "int8":
                    raise
                _log.warning("%s; trying again with FP32 scales", error)
                plan = self._build(self.graph(FLOAT))
            cache.write(key, plan, keep=True)
        return plan

    def graph(self, floats: ir.DataType) -> bytes:
        return with_pixel_edges(self.model.editable(), self.model.info, self.dtype, floats)

    def profile(self) -> tuple[tuple[int, ...], ...]:
        """The smallest shape, the one to tune for, and the largest."""
        info = self.model.info
        smallest = (1, *(info.fixed_size or (info.size_multiple,) * 2))
        return tuple((*shape, info.bands) for shape in (smallest, self.largest, self.largest))

    def _build(self, graph: bytes) -> bytes:
        found = library.load()
        timings_key = ["timings", found.name, str(self.target)]
        absent_int8 = self.precision == "int8" and self.target.name is None
        with library.logged_errors(
            f"{found.name} cannot build the plan", verbose=absent_int8
        ) as log:
            parsed = found.polygraphy.network_from_onnx_bytes(graph, strongly_typed=True)
            config = self._config(found, *parsed[:2])
            # RTX times nothing at build, and a timing cache would make it ask for a GPU.
            if not found.rtx:
                timings = config.create_timing_cache(cache.read(timings_key) or b"")
                config.set_timing_cache(timings, ignore_mismatch=False)
            plan = bytes(found.polygraphy.engine_bytes_from_network(parsed, config))
            if not found.rtx:
                cache.write(timings_key, bytes(config.get_timing_cache().serialize()), keep=True)
        if layers := Int8Layers.in_log("\n".join(record.getMessage() for record in log)):
            cache.write(_layers_key(plan), json.dumps(layers).encode(), keep=True)
        return plan

    def _config(self, found: library.Library, builder: Any, network: Any) -> Any:
        settings = {
            "profiles": [found.polygraphy.Profile().add(IMAGE, *self.profile())],
            # With no limit a build may take all the memory, which on a Jetson is the host's too.
            "memory_pool_limits": {found.api.MemoryPoolType.WORKSPACE: self.target.memory // 2},
            # Only then does the plan say what type each layer runs in.
            "profiling_verbosity": found.api.ProfilingVerbosity.DETAILED,
        }
        if not found.rtx:
            return found.polygraphy.CreateConfig(**settings)(builder, network)
        create = importlib.import_module("polygraphy.backend.tensorrt_rtx").CreateConfigRTX
        generation = divmod(self.target.capability, 10)
        config = create(compute_capabilities=[generation], **settings)(builder, network)
        config.set_flag(found.api.BuilderFlag.REQUIRE_USER_ALLOCATION)  # for CUDA graphs
        return config


def logged_int8_layers(plan: bytes) -> Int8Layers | None:
    """The INT8 layer counts of a plan that was built here for an absent GPU."""
    entry = cache.read(_layers_key(plan))
    return Int8Layers(*json.loads(entry)) if entry else None


def _layers_key(plan: bytes) -> list[str]:
    return ["layers", hashlib.sha256(plan).hexdigest()]
