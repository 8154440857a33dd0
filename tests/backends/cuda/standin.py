"""Stand-ins for a GPU and its networks. The memory is the host's, and the real .cu files run on the CPU.

They test our own logic and the kernels' arithmetic. They prove nothing about a GPU.
"""

import ctypes
import functools
import shutil
import struct
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

from sanlite.backends.cuda import device as layer
from sanlite.backends.cuda.kernels import PEAK
from sanlite.backends.cuda.network import Network, Step
from sanlite.backends.cuda.staging import Staging
from sanlite.errors import BackendError
from sanlite.image import DeviceFrame, load_image
from sanlite.model.bundle import Bundle
from sanlite.model.description import Decode

HERE = Path(__file__).parent
KERNELS = Path(layer.__file__).parent
_one_launch_at_a_time = threading.Lock()  # shared memory is static


@functools.cache
def _build_folder():
    return tempfile.TemporaryDirectory(prefix="sanlite-kernels-")


@functools.cache
def build(source, name, *flags, kernels=KERNELS):
    if not shutil.which("g++"):
        pytest.skip("running the kernels on the CPU needs g++")
    out = Path(_build_folder().name, name)
    command = ["g++", "-std=c++20", "-O1", "-pthread", f"-I{kernels}", *flags, HERE / source, "-o", out]
    subprocess.run(command, check=True)
    return out


def driver_library():
    return build("standin_driver.cpp", "standin_driver.so", "-shared", "-fPIC", "-fno-gnu-unique")


@functools.cache
def _kernel_library():
    library = ctypes.CDLL(str(driver_library()))
    library.find_kernel.restype = ctypes.c_void_p
    return library


def host_view(array):
    """The numpy array at a stand-in DeviceArray's address."""
    interface = array.__cuda_array_interface__
    return np.asarray(type("Memory", (), {"__array_interface__": interface})())


def device_frame(device, image, channels="bgr"):
    ptr = device.allocate(image.nbytes)
    device.upload(ptr, np.ascontiguousarray(image))
    device.synchronize()
    return DeviceFrame(ptr, image.shape, (image.shape[1] * 3, 3, 1), channels, None, None)


def resident(device, array, channels):
    """The frame of a copy on the device, with the array's own positive strides."""
    memory = device_frame(device, (array if array.base is None else array.base).reshape(1, -1))
    return load_image(layer.DeviceArray(memory.ptr, array.shape, array.dtype, array.strides), channels)


class StandInGraph:
    def __init__(self, device, calls):
        self.device, self.calls = device, calls
        device.live_graphs += 1

    def launch(self):
        self.device.log.append("graph")
        for call in self.calls:
            self.device.enqueue(call)

    def close(self):
        self.device.live_graphs -= 1


class StandInDevice(layer.Device):
    """As on a stream, work waits until `synchronize`, so a missing wait shows."""

    name, capability, stream = "stand-in", (8, 7), 7

    def __init__(self, index=0, graphs=True):
        super().__init__(index)
        self.graphs = graphs
        self.memory, self.log = {}, []
        self.live_graphs = self.uploaded = 0
        self.released = self.context_kept = False
        self._pending, self._capture = [], None
        self._thread = threading.local()

    @property
    def depth(self):
        return getattr(self._thread, "depth", 0)

    @property
    def capturing(self):
        return self._capture is not None

    def _need_context(self):
        assert self.depth > 0 and not self.released, "no current context"

    def enqueue(self, call):
        """Put a Python function on the stream."""
        self._need_context()
        (self._pending if self._capture is None else self._capture).append(call)

    def push(self):
        self._thread.depth = self.depth + 1

    def pop(self):
        self._need_context()
        self._thread.depth -= 1

    def keep_context(self):
        self.context_kept = True

    def upload(self, ptr, array):
        self.uploaded += array.nbytes
        self.enqueue(lambda: ctypes.memmove(ptr, array.ctypes.data, array.nbytes))

    def download(self, array, ptr):
        self.enqueue(lambda: ctypes.memmove(array.ctypes.data, ptr, array.nbytes))

    def compile(self, name, cache_dir):
        return name.encode()

    def load(self, image, names):
        return list(names)

    def launch(self, kernel, blocks, threads, arguments):
        library = _kernel_library()
        handle = ctypes.c_void_p(library.find_kernel(kernel.encode()))
        sizes = [library.argument_size(handle, i) for i in range(len(arguments) + 1)]
        assert sizes == [argument.nbytes for argument in arguments] + [0], "not the kernel's signature"
        self.enqueue(lambda: self._run(kernel, blocks, threads, arguments))

    def _run(self, kernel, blocks, threads, arguments):
        # One thread a block is far quicker here. The sanitized device runs them all.
        library = _kernel_library()
        values = [np.array(argument) for argument in arguments]
        table = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        with _one_launch_at_a_time:
            library.run_kernel(ctypes.c_void_p(library.find_kernel(kernel.encode())), blocks, 1, table)

    def wait_for_stream(self, ptr, stream):
        self.log.append(("wait_for_stream", stream))

    def synchronize(self):
        self._need_context()
        assert self._capture is None, "waited during a capture"
        pending, self._pending = self._pending, []
        for call in pending:
            call()

    def capture(self, work):
        self.log.append("capture")
        self._capture = calls = []
        try:
            work()
        finally:
            self._capture = None
        return StandInGraph(self, calls)

    def _allocate(self, nbytes):
        self._need_context()
        array = np.full(nbytes, 0xFF, np.uint8)  # NaN as a float, so that unwritten output shows
        ptr = array.ctypes.data
        self.memory[ptr] = array
        return ptr, lambda: (self._need_context(), self.memory.pop(ptr))

    def _pin(self, nbytes):
        ptr, release = self._allocate(nbytes)
        return layer.Pinned(self.memory[ptr], ptr), release

    def _unload(self):
        pass

    def _release(self):
        self.released = True


class SanitizedDevice(StandInDevice):
    """Runs each launch with all its threads, in a process built with `sanitizer`."""

    def __init__(self, sanitizer, kernels=KERNELS):
        super().__init__()
        name = f"{sanitizer}-{kernels.name}"
        flags = (f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-O0")
        self._program = build("one_launch.cpp", name, *flags, kernels=kernels)

    def _run(self, kernel, blocks, threads, arguments):
        job = [argument.tobytes().ljust(8, b"\0") for argument in arguments]
        for ptr, array in self.memory.items():
            job += [struct.pack("QQ", ptr, array.size), array.tobytes()]
        command = [self._program, kernel, str(blocks), str(threads)]
        done = subprocess.run(command, input=b"".join(job), capture_output=True, timeout=120)
        if done.returncode or done.stderr:
            raise BackendError(done.stderr.decode()[:3000])
        offset = 0
        for array in self.memory.values():
            array[:] = np.frombuffer(done.stdout, np.uint8, array.size, offset)
            offset += array.size


class StandInNetwork(Network):
    """`function` maps uint8 (N, H, W, 3) to a dict of arrays."""

    def __init__(self, device, function):
        super().__init__(device)
        self.function, self.bound, self.open_steps, self.closed = function, [], 0, False

    def bind(self, pixels):
        self.bound.append(pixels.shape)
        return StandInStep(self, pixels)

    def close(self):
        assert self.open_steps == 0
        self.closed = True


class StandInStep(Step):
    def __init__(self, network, pixels):
        self.network, self.pixels = network, pixels
        examples = network.function(np.zeros(pixels.shape, np.uint8))
        self.outputs = {name: network.device.empty(like.shape, like.dtype) for name, like in examples.items()}
        network.open_steps += 1

    def enqueue(self):
        self.network.device.enqueue(self._run)
        return self.outputs

    def _run(self):
        for name, array in self.network.function(host_view(self.pixels)).items():
            host_view(self.outputs[name])[...] = array

    def close(self):
        self.network.open_steps -= 1
        for output in self.outputs.values():
            self.network.device.free(output.ptr)


#: A toy model whose three landmarks are the brightest spots of the blue, green and red channels.
SPOTS = Bundle(
    Path("spots"),
    {
        **{"format_version": 1, "name": "spots", "kind": "san", "architecture": {}, "files": {}},
        **{"landmarks": {"count": 3}, "input_size": 32, "crop": {"rule": "square", "scale": 1}},
        "decode": {"factor": 16, "score": "clip"},
    },
)


def spot_heatmaps(crops):
    heatmaps = crops.reshape(len(crops), 16, 2, 16, 2, 3).mean(axis=(2, 4), dtype=np.float32) / 255
    return {"heatmaps": heatmaps.transpose(0, 3, 1, 2), "face_logit": heatmaps.mean(axis=(1, 2, 3))}


def subsampled_maps(frames):
    return {"maps": frames[:, ::8, ::8, [0, 1, 2, 0, 1]].transpose(0, 3, 1, 2).astype(np.float32)}


def exercise(device, kernels):
    """Launch every kernel through a device layer, and check what comes back."""
    image = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    affines = np.array([np.eye(2, 3)] * 2, np.float32)
    staging = Staging(device, 2)
    staging.load([image, device_frame(device, image)], affines, 8, 8)
    target, crops = device.empty((2, 8, 8, 3), np.uint8), np.zeros((2, 8, 8, 3), np.uint8)
    kernels.crop(staging.table, target)
    device.download(crops, target.ptr)
    device.synchronize()
    assert (crops == image).all()

    heatmaps = np.zeros((1, 1, 4, 4), np.float32)
    heatmaps[..., 1, 2] = 0.5
    source, peaks = device.empty(heatmaps.shape, np.float32), device.empty((1, 1), PEAK)
    results = [device.pinned((count,), np.float32) for count in (2, 1, 1)]
    device.upload(source.ptr, heatmaps)
    kernels.decode(source, 3, peaks.ptr)
    rule, addresses = Decode(3, "clip", 1), [memory.ptr for memory in results]
    kernels.place(peaks.ptr, source.ptr + 24, staging.table, heatmaps.shape, 12, rule, addresses)
    device.synchronize()
    assert [memory.array.tolist() for memory in results] == [[7, 4], [0.5], [0.5]]
