"""A stand-in for TensorRT. Its "engine" is the ONNX graph, run by ONNX Runtime on a stand-in device.

It tests our own logic and proves nothing about TensorRT. It has only the members that we use, so any other
call fails, and test_bindings.py holds each member against the real bindings of several releases.
"""

import enum
import json
import weakref
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime

from sanlite.backends.cuda.device import DeviceArray
from tests.backends.cuda.standin import host_view

#: What a test sees and steers: the devices opened, the plans built, and the calls that are to fail.
world = SimpleNamespace()


def reset():
    vars(world).update(devices=[], builds=[], failing=set(), live=weakref.WeakSet(), compiled=0, logger=None)
    world.spoil, world.runs = lambda name, array: array, 0  # `spoil` changes each output of each run


def fails(call):
    """As TensorRT does, say why through the logger and leave the rest to the return value."""
    if call in world.failing:
        world.logger.log(ILogger.Severity.ERROR, f"{call}:\n told to fail")
    return call in world.failing


NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1})
BuilderFlag = enum.Enum("BuilderFlag", "TF32 REQUIRE_USER_ALLOCATION")
ComputeCapability = enum.Enum("ComputeCapability", "CURRENT")
TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
ExecutionContextAllocationStrategy = enum.Enum("ExecutionContextAllocationStrategy", "USER_MANAGED")
DynamicShapesKernelSpecializationStrategy = enum.Enum("DynamicShapesKernelSpecializationStrategy", "EAGER")


def nptype(dtype):
    return dtype


class ILogger:
    Severity = enum.IntEnum("Severity", {"ERROR": 1, "WARNING": 2})


class IHostMemory(bytes):
    nbytes = property(len)


class ITensor:
    name = shape = None

    def __init__(self, value):
        self.name = value.name
        self.shape = [axis.dim_value or -1 for axis in value.type.tensor_type.shape.dim]


class INetworkDefinition:
    num_inputs = property(lambda self: len(self._model.graph.input))

    def get_input(self, index: int):
        return ITensor(self._model.graph.input[index])


class ParserError:
    def desc(self):
        return "no such\noperator"


class OnnxParser:
    num_errors = 1

    def __init__(self, network: INetworkDefinition, logger: ILogger):
        self._network = network

    def parse(self, model: bytes):
        self._network._graph, self._network._model = model, onnx.load_from_string(model)
        return not fails("parse")

    def get_error(self, index: int):
        return ParserError()


class IOptimizationProfile(dict):
    def set_shape(self, name: str, smallest: tuple, usual: tuple, largest: tuple):
        assert all(0 < a <= b <= c for a, b, c in zip(smallest, usual, largest, strict=True))
        self[name] = smallest, usual, largest


class IBuilderConfig:
    num_compute_capabilities = 0

    def __init__(self):
        self._flags, self._profiles, self._target = {BuilderFlag.TF32}, [], None

    def set_flag(self, flag: BuilderFlag):
        self._flags.add(flag)

    def clear_flag(self, flag: BuilderFlag):
        self._flags.discard(flag)

    def add_optimization_profile(self, profile: IOptimizationProfile):
        self._profiles.append(profile)
        return -1 if fails("add_optimization_profile") else len(self._profiles) - 1

    def set_compute_capability(self, target: ComputeCapability, index: int):
        self._target = target
        return index < self.num_compute_capabilities and not fails("set_compute_capability")


class Builder:
    def __init__(self, logger: ILogger):
        world.logger = logger
        if fails("Builder"):
            raise TypeError("pybind11::init(): factory function returned nullptr")

    def create_network(self, flags: int):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return None if fails("create_network") else INetworkDefinition()

    def create_builder_config(self):
        return None if fails("create_builder_config") else IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig):
        if fails("build_serialized_network"):
            return None
        world.builds.append(config)
        return IHostMemory(json.dumps(config._profiles).encode() + b"\n" + network._graph)


class Runtime:
    def __init__(self, logger: ILogger):
        world.logger = logger
        if fails("Runtime"):
            raise TypeError("pybind11::init(): factory function returned nullptr")

    def deserialize_cuda_engine(self, plan: bytes):
        if fails("deserialize_cuda_engine"):
            return None
        if plan.startswith(b"another GPU"):
            world.logger.log(ILogger.Severity.ERROR, "incompatible device")
            return None
        return ICudaEngine(plan)


class IRuntimeCache:
    def __init__(self):
        self._shapes = []

    def deserialize(self, stored: bytes):
        if stored.endswith(b"]"):
            self._shapes = json.loads(stored)
        return stored.endswith(b"]")

    def serialize(self):
        return IHostMemory(json.dumps(self._shapes).encode())


class IRuntimeConfig:
    dynamic_shapes_kernel_specialization_strategy = None

    def set_execution_context_allocation_strategy(self, strategy: ExecutionContextAllocationStrategy):
        self._strategy = strategy

    def create_runtime_cache(self):
        return None if fails("create_runtime_cache") else IRuntimeCache()

    def set_runtime_cache(self, cache: IRuntimeCache):
        self._cache = cache
        return not fails("set_runtime_cache")


class ICudaEngine:
    device_memory_size_v2 = 4096
    num_io_tensors = property(lambda self: len(self._tensors))
    num_optimization_profiles = property(lambda self: len(self._profiles))

    def __init__(self, plan):
        profiles, graph = plan.split(b"\n", 1)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._profiles, self._session = json.loads(profiles), onnxruntime.InferenceSession(graph, options)
        self._tensors = {t.name: t for t in self._session.get_outputs() + self._session.get_inputs()}
        self._device = world.devices[-1]
        assert self._device.depth, "no current context"
        assert self._device.context_kept, "this engine could outlive its context"
        world.live.add(self)

    def get_tensor_name(self, index: int):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name: str):
        return TensorIOMode.INPUT if name in self._profiles[0] else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name: str):
        return {"float": np.float32, "float16": np.float16, "int32": np.int32}[self._tensors[name].type[7:-1]]

    def get_tensor_profile_shape(self, name: str, index: int):
        return self._profiles[index][name]

    def create_runtime_config(self):
        return None if fails("create_runtime_config") else IRuntimeConfig()

    def create_execution_context(self, options: ExecutionContextAllocationStrategy | IRuntimeConfig):
        return None if fails("create_execution_context") else IExecutionContext(self, options)


class IExecutionContext:
    _batched = True

    def __init__(self, engine, options):
        assert getattr(options, "_strategy", options) == ExecutionContextAllocationStrategy.USER_MANAGED
        self._engine, self._options, self._profile, self._addresses = engine, options, 0, {}
        self._others = {}  # the shape of each fp32 input beside the pixels
        world.live.add(self)

    def set_optimization_profile_async(self, index: int, stream: int):
        assert not self._addresses, "changing the profile forgets shapes and addresses"
        self._profile = index
        return not fails("set_optimization_profile_async")

    def set_device_memory(self, ptr: int, size: int):
        assert self._engine._device.memory[ptr].nbytes >= size >= self._engine.device_memory_size_v2
        self._scratch = ptr

    def set_input_shape(self, name: str, shape: tuple):
        smallest, _, largest = self._engine._profiles[self._profile][name]
        assert all(a <= n <= b for a, n, b in zip(smallest, shape, largest, strict=True))
        if name == "previous":
            self._others[name] = shape
        else:
            self._input, self._shape = name, shape
        if len(self._others) < len(self._engine._profiles[0]) - 1:
            return True
        # A run on a single image gives the outputs' shapes.
        self._batched = len(self._shape) == 4
        pixels = np.zeros((1, *self._shape[1:]) if self._batched else self._shape, np.uint8)
        self._examples = self._run(pixels, {name: np.zeros(one, "f4") for name, one in self._others.items()})
        return not fails("set_input_shape")

    def get_tensor_shape(self, name: str):
        shape = self._examples[name].shape
        return (self._shape[0], *shape[1:]) if self._batched else shape

    def set_tensor_address(self, name: str, ptr: int):
        self._addresses[name] = ptr
        return not fails("set_tensor_address") and not fails(f"set_tensor_address {name}")

    def execute_async_v3(self, stream: int):
        device = self._engine._device
        assert stream == device.stream and self._scratch in device.memory
        assert set(self._addresses) == set(self._engine._tensors)
        if (
            isinstance(self._options, IRuntimeConfig)
            and list(self._shape) not in self._options._cache._shapes
        ):
            self._options._cache._shapes.append(list(self._shape))
            world.compiled += 1
        if fails("execute_async_v3") or (device.capturing and fails("capture")):
            return False
        device.enqueue(self._execute)
        return True

    def _run(self, pixels, others):
        session = self._engine._session
        names = [tensor.name for tensor in session.get_outputs()]
        return dict(zip(names, session.run(names, {self._input: pixels, **others}), strict=True))

    def _execute(self):
        pixels = host_view(DeviceArray(self._addresses[self._input], self._shape, np.uint8))
        world.runs += 1
        others = {
            name: host_view(DeviceArray(self._addresses[name], shape, np.float32))
            for name, shape in self._others.items()
        }
        for name, array in self._run(pixels, others).items():
            assert self._engine._device.memory[self._addresses[name]].nbytes == array.nbytes
            host_view(DeviceArray(self._addresses[name], array.shape, array.dtype))[...] = world.spoil(
                name, array
            )


CLASSES = {name: value for name, value in globals().items() if isinstance(value, type)}
CLASSES = {name: value for name, value in CLASSES.items() if value.__module__ == __name__}
#: Classes and members that only TensorRT-RTX needs to have.
RTX_ONLY = {
    "BuilderFlag.REQUIRE_USER_ALLOCATION",
    "ComputeCapability",
    "DynamicShapesKernelSpecializationStrategy",
    "IBuilderConfig.num_compute_capabilities",
    "IBuilderConfig.set_compute_capability",
    "ICudaEngine.create_runtime_config",
    "IRuntimeCache",
    "IRuntimeConfig",
}


def module(rtx, version):
    """What `import tensorrt` or `import tensorrt_rtx` would give."""
    members = {name: value for name, value in CLASSES.items() if rtx or name not in RTX_ONLY}
    if not rtx:
        members["BuilderFlag"] = SimpleNamespace(TF32=BuilderFlag.TF32)
    name = "tensorrt_rtx" if rtx else "tensorrt"
    return SimpleNamespace(**members, nptype=nptype, __name__=name, __version__=version)
