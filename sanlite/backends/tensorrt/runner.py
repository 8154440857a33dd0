"""A loaded engine as the network step of the GPU pipeline."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from sanlite.backends.cuda.device import CudaGraph, Device, DeviceArray
from sanlite.backends.cuda.network import Network, Step
from sanlite.backends.tensorrt.cache import StaleEngineError
from sanlite.backends.tensorrt.library import Library, log
from sanlite.errors import BackendError
from sanlite.files import atomic


class EngineNetwork(Network):
    """A loaded engine. `kernels` is the file in which TensorRT-RTX's compiled kernels are kept."""

    def __init__(self, library: Library, device: Device, plan: bytes, kernels: Path) -> None:
        super().__init__(device)
        self.library, self.checksum = library, hashlib.sha256(plan).hexdigest()
        api = library.api
        library.forget_errors()
        try:
            self._runtime = api.Runtime(library.logger)  # it must outlive the engine
        except TypeError:  # how the bindings report a constructor that returned null
            raise library.failure(f"start on {device.name}") from None
        self.engine = engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise StaleEngineError(str(library.failure(f"load the engine on {device.name}")))

        names = [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)]
        inputs = [name for name in names if engine.get_tensor_mode(name) == api.TensorIOMode.INPUT]
        self.input = inputs[0]  # any others have the same batch
        self.outputs = [name for name in names if name not in inputs]
        self._limits = [
            [tuple(shape) for shape in engine.get_tensor_profile_shape(self.input, index)]
            for index in range(engine.num_optimization_profiles)
        ]
        self.max_batch = max(largest[0] for _, _, largest in self._limits)

        self._capturable = True
        self._kernels_file, self._kernels_size = kernels, 0
        self._kernels: Any = None
        self._context_options = api.ExecutionContextAllocationStrategy.USER_MANAGED
        if library.rtx:
            self._context_options = self._rtx_options()
        # Steps never overlap, so all share one scratch buffer.
        self._scratch_size = max(engine.device_memory_size_v2, 1)
        self._scratch: int | None = device.allocate(self._scratch_size)

    def _rtx_options(self) -> Any:
        api, check = self.library.api, self.library.check
        options = check(self.engine.create_runtime_config(), "create a runtime configuration")
        options.set_execution_context_allocation_strategy(api.ExecutionContextAllocationStrategy.USER_MANAGED)
        # By default a slow kernel runs while the fast one compiles, and a graph would keep the slow one.
        eager = api.DynamicShapesKernelSpecializationStrategy.EAGER
        options.dynamic_shapes_kernel_specialization_strategy = eager
        self._kernels = check(options.create_runtime_cache(), "create a kernel cache")
        with suppress(OSError):
            stored = self._kernels_file.read_bytes()
            self._kernels_size = len(stored) if self._kernels.deserialize(stored) else 0
        self.library.forget_errors()  # a refused file costs only the time to compile again
        check(options.set_runtime_cache(self._kernels), "use its kernel cache")
        return options

    def bind(self, pixels: DeviceArray) -> Step:
        return self.bind_inputs({self.input: pixels})

    def bind_inputs(self, inputs: Mapping[str, DeviceArray]) -> Step:
        check = self.library.check
        profile = self._profile_for(tuple(inputs[self.input].shape))
        context = self.engine.create_execution_context(self._context_options)
        check(context, f"create an execution context on {self.device.name}")
        if profile:
            check(context.set_optimization_profile_async(profile, self.device.stream), "select a profile")
        context.set_device_memory(self._scratch, self._scratch_size)
        for name, array in inputs.items():
            check(context.set_input_shape(name, tuple(array.shape)), f"take an input of shape {array.shape}")
            check(context.set_tensor_address(name, array.ptr), f"bind {name}")
        step = EngineStep(self, context)
        try:
            for name in self.outputs:
                dtype = np.dtype(self.library.api.nptype(self.engine.get_tensor_dtype(name)))
                step.outputs[name] = self.device.empty(tuple(context.get_tensor_shape(name)), dtype)
                check(context.set_tensor_address(name, step.outputs[name].ptr), f"bind {name}")
        except BaseException:
            step.close()
            raise
        return step

    def capture(self, work: Callable[[], None]) -> CudaGraph | None:
        """TensorRT does not promise that an engine can be captured. One that cannot still runs."""
        if self._capturable:
            try:
                return super().capture(work)
            except BackendError as error:
                log.warning("Running an engine without a CUDA graph, which is slower: %s", str(error))
                self._capturable = False
        return None

    def _profile_for(self, shape: tuple[int, ...]) -> int:
        """The last profile that takes `shape`: the later ones are the narrower and better tuned."""
        for index, (smallest, _, largest) in reversed(list(enumerate(self._limits))):
            if all(low <= n <= high for low, n, high in zip(smallest, shape, largest, strict=True)):
                return index
        smallest, _, largest = self._limits[0]
        raise BackendError(f"the engine takes {self.input} from {smallest} to {largest}, not {shape}")

    def keep_kernels(self) -> None:
        """Store what TensorRT-RTX has compiled so far, so that the next process need not."""
        stored = None if self._kernels is None else self._kernels.serialize()
        if stored is not None and stored.nbytes != self._kernels_size:
            self._kernels_size = stored.nbytes
            with suppress(OSError), atomic(self._kernels_file) as temporary:
                temporary.write_bytes(bytes(stored))

    def run(self, names: list[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        """Run once on host arrays, for a check. The inputs stay in GPU memory until the device closes."""
        device = self.device
        buffers = {name: device.empty(array.shape, array.dtype) for name, array in inputs.items()}
        with closing(self.bind_inputs(buffers)) as step:
            for name, array in inputs.items():
                device.upload(buffers[name].ptr, array)
            outputs = step.enqueue()
            results = [np.empty(outputs[name].shape, outputs[name].dtype) for name in names]
            for name, result in zip(names, results, strict=True):
                device.download(result, outputs[name].ptr)
            device.synchronize()
        return results

    def close(self) -> None:
        # TensorRT frees an object with its last reference, and wants them freed in this order.
        self._context_options = self._kernels = self.engine = self._runtime = None
        scratch, self._scratch = self._scratch, None
        if scratch is not None:
            self.device.free(scratch)


class EngineStep(Step):
    """Each shape has its own execution context, since a captured graph depends on its state."""

    def __init__(self, network: EngineNetwork, context: Any) -> None:
        self._network, self._context = network, context
        self._first = True
        self.outputs: dict[str, DeviceArray] = {}

    def enqueue(self) -> Mapping[str, DeviceArray]:
        network = self._network
        network.library.check(self._context.execute_async_v3(network.device.stream), "run the engine")
        if self._first:
            self._first = False
            network.keep_kernels()
        return self.outputs

    def close(self) -> None:
        self._context = None
        while self.outputs:
            self._network.device.free(self.outputs.popitem()[1].ptr)
