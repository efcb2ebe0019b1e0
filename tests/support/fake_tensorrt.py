"""TensorRT's execution side on the fake driver. Plans are really built, by TensorRT for RTX.

Each call is checked against the signature in the real bindings' docstring, and against the rules
of NVIDIA's developer guide. What a plan computes is its graph, run by ONNX Runtime.
"""

import json
import re

import numpy as np
import onnx
import tensorrt_rtx as real

from rs_engine.backends.onnxruntime import CPU_PROVIDER, open_session
from rs_engine.graph.names import IMAGE, RESULT, STATUS
from support.fake_driver import memory, require

SCRATCH_BYTES = 4096


class Checked:
    """Only what the real class has can be used, and only with as many arguments."""

    genuine: type

    def __getattribute__(self, name):
        value = object.__getattribute__(self, name)
        if name.startswith("_") or name == "genuine":
            return value
        genuine = getattr(self.genuine, name)
        if not callable(value):
            return value

        def call(*arguments):
            forms = re.findall(rf"{name}\(self: [\w.]+(.*?)\) ->", genuine.__doc__)
            counts = [(len(re.findall(r", \w+: ", form)), form.count(" = ")) for form in forms]
            require(
                any(n - optional <= len(arguments) <= n for n, optional in counts), f"bad {name}"
            )
            self._fake.driver.require_context()
            return value(*arguments)

        return call

    def __setattr__(self, name, value):
        require(name.startswith("_") or hasattr(self.genuine, name), f"no attribute {name}")
        object.__setattr__(self, name, value)


class FakeTensorRt:
    """Stands in for the module. `recipes` maps each plan built to its graph and profile."""

    def __init__(self, driver):
        self.driver, self.recipes = driver, {}
        self.contexts, self.specialised, self.milliseconds = 0, 0, 1
        self.reject_plans = 0  # this many fail to load
        self.spoil = lambda result: None  # changes a batch's result in place
        self.kernel_caches = []  # what runtime caches were loaded with

    def __getattr__(self, name):
        return getattr(real, name)

    def Runtime(self, logger):
        require(isinstance(logger, real.ILogger), "not a logger")
        return Runtime(self)


class Runtime(Checked):
    genuine = real.Runtime

    def __init__(self, fake):
        self._fake = fake

    def deserialize_cuda_engine(self, plan):
        self._fake.reject_plans -= 1
        return (
            None if self._fake.reject_plans >= 0 else Engine(self._fake, *self._fake.recipes[plan])
        )


class Engine(Checked):
    genuine = real.ICudaEngine
    device_memory_size_v2 = SCRATCH_BYTES

    def __init__(self, fake, graph, profile):
        self._fake, self._profile, self._proto = fake, profile, onnx.load_from_string(graph)
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(
            self._proto.graph.input[0].type.tensor_type.elem_type
        )
        self._session = open_session(graph, CPU_PROVIDER)

    def create_runtime_config(self):
        return RuntimeConfig(self._fake)

    def create_execution_context(self, settings):
        strategy = getattr(settings, "_strategy", settings)
        require(strategy == real.ExecutionContextAllocationStrategy.USER_MANAGED, "its own memory")
        self._fake.contexts += 1
        way = getattr(settings, "dynamic_shapes_kernel_specialization_strategy", None)
        self._fake.specialised += way == real.DynamicShapesKernelSpecializationStrategy.EAGER
        return Context(self._fake, self)

    def create_engine_inspector(self):
        nodes = self._proto.graph.node
        int8 = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
        layers = [
            {
                "LayerType": "CaskConvolution" if node.op_type == "Conv" else "PointWise",
                "Inputs": [{"Format/Datatype": "Int8" if int8 & {*node.input} else "Half"}],
                "Outputs": [{"Format/Datatype": "Half"}],
            }
            for node in nodes
        ]
        return Inspector(self._fake, json.dumps({"Layers": layers}))


class Inspector(Checked):
    genuine = real.EngineInspector

    def __init__(self, fake, text):
        self._fake, self._text = fake, text

    def get_engine_information(self, form):
        require(form == real.LayerInformationFormat.JSON, "not JSON")
        return self._text


class RuntimeConfig(Checked):
    genuine = real.IRuntimeConfig

    def __init__(self, fake):
        self._fake, self._strategy = fake, None

    def set_execution_context_allocation_strategy(self, strategy):
        self._strategy = strategy

    def create_runtime_cache(self):
        return RuntimeCache(self._fake)

    def set_runtime_cache(self, cache):
        return True


class RuntimeCache(Checked):
    genuine = real.IRuntimeCache

    def __init__(self, fake):
        self._fake = fake

    def deserialize(self, blob):
        self._fake.kernel_caches.append(blob)
        return True

    def serialize(self):
        return memoryview(b"kernels")


class Context(Checked):
    genuine = real.IExecutionContext

    def __init__(self, fake, engine):
        self._fake, self._engine, self._addresses = fake, engine, {}
        self._shape = self._scratch = None
        self._warm = self._captured = False

    def _change(self):
        require(not self._captured, "changed a context that a graph holds")
        self._warm = False

    def set_input_shape(self, name, shape):
        self._change()
        smallest, _, largest = self._engine._profile
        self._shape = shape
        return name == IMAGE and all(np.less_equal(smallest, shape) & np.less_equal(shape, largest))

    def set_device_memory(self, address, size):
        self._change()
        require(address % 256 == 0 and size >= SCRATCH_BYTES, "unfit device memory")
        self._scratch = (address, size)

    def set_tensor_address(self, name, address):
        self._change()
        require(type(address) is int and address % 256 == 0, "a misaligned tensor")
        self._addresses[name] = address
        return name in (IMAGE, RESULT, STATUS)

    def is_stream_capturable(self, stream):
        return True

    def execute_async_v3(self, stream):
        driver, engine = self._fake.driver, self._engine
        names = [output.name for output in engine._proto.graph.output]
        bound = self._addresses.keys() == {IMAGE, *names}
        require(self._shape and self._scratch and bound, "not fully bound")
        if driver.is_capturing(stream):
            require(self._warm, "captured a context that has never run")
            self._captured = True
        self._warm = True
        image = (self._addresses[IMAGE], int(np.prod(self._shape)) * engine._dtype.itemsize)

        def run():
            batch = memory(*image).view(engine._dtype).reshape(self._shape)
            arrays = engine._session.run(names, {IMAGE: batch})
            self._fake.spoil(arrays[0])
            for name, array in zip(names, arrays, strict=True):
                driver.block_at(self._addresses[name], array.nbytes, "device")
                memory(self._addresses[name], array.nbytes)[:] = array.reshape(-1).view(np.uint8)

        outputs = [(self._addresses[name], 1) for name in names]
        driver.enqueue(stream, run, [image], [self._scratch, *outputs], self._fake.milliseconds)
        return True
