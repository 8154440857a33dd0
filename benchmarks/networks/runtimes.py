"""Our kernels, ONNX Runtime and OpenVINO, each with its own profiler."""

import json
import math
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.networks.base import Network, Runtime, Shape, Step, convolution_shape
from sanlite.backends.base import View
from sanlite.backends.native import _core, instruction_set, open_network
from sanlite.backends.onnxruntime.cpu import onnxruntime, session_options  # with its telemetry off
from sanlite.export import graphs
from sanlite.export.graphs.edit import Graph
from sanlite.export.graphs.layers import PATCHES


class Native(Runtime):
    name = "sanlite"

    def __init__(self, network: Network) -> None:
        self.configuration = instruction_set()
        self._network, self._opened = network, open_network(network.bundle, self.configuration)
        height, width, _ = network.pixels.shape
        view = View(np.eye(2, 3, dtype=np.float32), width, height, width, height)
        self._arguments = self._opened, network.pixels, view
        self._sizes = [network.sizes[number] for number in network.outputs]
        self._runs: list[np.ndarray] = []

    def run(self) -> Sequence[np.ndarray]:
        outputs = zip(_core.run(*self._arguments)[0], self._sizes, strict=True)
        return [np.ndarray(size, np.float32, floats).transpose(2, 0, 1) for floats, size in outputs]

    def seconds(self) -> float:
        """A call always starts with a crop, which the peers do not make."""
        cropping, _ = _core.seconds_spent(self._opened)
        return super().seconds() - (_core.seconds_spent(self._opened)[0] - cropping)

    def run_profiled(self, calls: int) -> None:
        self._runs += [np.frombuffer(_core.run(*self._arguments)[1]) for _ in range(calls)]

    def profile(self) -> list[Step]:
        """Cutting the image into patches counts as part of the layer after it."""
        seconds = np.median(self._runs, axis=0)
        for index in np.flatnonzero(self._network.layers.operation == PATCHES):
            seconds[index : index + 2] = 0, seconds[index : index + 2].sum()
        return list(map(Step, self._network.shapes, seconds))


class OnnxRuntime(Runtime):
    name, configuration = "ONNX Runtime", "int8"

    def __init__(self, network: Network) -> None:
        model = onnx.load_from_string(graphs.variant(network.bundle, "int8", "heatmaps"))
        dims = {tensor.name: tensor.dims for tensor in model.graph.initializer}
        for index, node in enumerate(model.graph.node):  # the profile omits weights, but keeps names
            if node.op_type == "QLinearConv":
                node.name = f"{index}:{math.prod(dims[node.input[3]][1:])}:"
            elif node.op_type == "MatMulInteger":  # a narrow 1x1 layer
                node.name = f"{index}:{dims[node.input[1]][0]}:"
        self._folder = tempfile.TemporaryDirectory()
        profiling = session_options(1)
        profiling.enable_profiling, profiling.profile_file_prefix = True, f"{self._folder.name}/profile"
        self._plain, self._profiled = (
            onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
            for options in (session_options(1), profiling)
        )
        self._inputs = {model.graph.input[0].name: network.pixels[None]}

    def run(self) -> Sequence[np.ndarray]:
        return self._plain.run(None, self._inputs)

    def run_profiled(self, calls: int) -> None:
        for _ in range(calls):
            self._profiled.run(None, self._inputs)

    def profile(self) -> list[Step]:
        with self._folder:
            events = json.loads(Path(self._profiled.end_profiling()).read_bytes())
        nodes = defaultdict(list)
        for event in events:
            if event["name"].endswith("_kernel_time"):
                nodes[event["name"]].append(event)
        seconds = np.array([np.median([event["dur"] for event in runs]) for runs in nodes.values()]) / 1e6
        # The quickest node is a Reshape, which does no work, so its time is the profiler's own.
        return list(map(Step, (self._shape(runs[0]) for runs in nodes.values()), seconds - seconds.min()))

    @staticmethod
    def _shape(event: dict[str, Any]) -> Shape | None:
        if event["args"]["op_name"] not in ("QLinearConv", "MatMulInteger"):
            return None
        (source,), (result,) = (event["args"][f"{end}_type_shape"][0].values() for end in ("input", "output"))
        return convolution_shape(source[1:], result[1:], int(event["name"].split(":")[1]))


def import_openvino() -> Any:
    # Importing it reports to Intel's analytics, unless this package seems to be missing.
    sys.modules["openvino_telemetry"] = None
    import openvino

    return openvino


def _with_signed_image(content: bytes) -> bytes:
    """The same values as int8. With uint8, OpenVINO runs the first layer in floats."""
    graph = Graph.read(content)
    quantise = next(node for node in graph.nodes if node.op_type == "QuantizeLinear")
    for node in (quantise, *graph.readers(quantise.output[0])):
        node.input[2] = graph.constant(0, np.int8)
    return graph.serialise()


class OpenVino(Runtime):
    name = "OpenVINO"
    CONFIGURATIONS = ("int8", "float")

    def __init__(self, network: Network, configuration: str) -> None:
        self.configuration = configuration
        openvino, int8 = import_openvino(), configuration == "int8"
        graph = graphs.variant(network.bundle, "int8" if int8 else "fp32", "heatmaps", "portable")
        self._core, self._image = openvino.Core(), openvino.Tensor(network.pixels[None])
        self._model = self._core.read_model(_with_signed_image(graph) if int8 else graph)
        self._model.reshape(list(self._image.shape))
        self._plain = self._compile(profiled=False)
        self._turns: dict[str, list[float]] = defaultdict(list)

    def _compile(self, profiled: bool) -> Any:
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": 1, "PERF_COUNT": profiled}
        request = self._core.compile_model(self._model, "CPU", settings).create_infer_request()
        request.set_input_tensor(self._image)
        return request

    def run(self) -> Sequence[np.ndarray]:
        return self._plain.infer(share_outputs=True).to_tuple()

    def run_profiled(self, calls: int) -> None:
        """Its counters are means since compiling, which one interruption spoils, so each turn compiles."""
        self._profiled = self._compile(profiled=True)
        for _ in range(calls):
            self._profiled.infer(share_outputs=True)
        for node in self._profiled.profiling_info:
            self._turns[node.node_name].append(node.real_time.total_seconds())

    def profile(self) -> list[Step]:
        nodes = self._profiled.get_compiled_model().get_runtime_model().get_ordered_ops()
        return [Step(self._shape(node), min(self._turns[node.friendly_name], default=0.0)) for node in nodes]

    @staticmethod
    def _shape(node: Any) -> Shape | None:
        if node.rt_info["layerType"].astype(str) != "Convolution":
            return None
        source, weights, result = (list(end.shape) for end in (*node.input_values()[:2], node.output(0)))
        return convolution_shape([*source[2:], source[1]], [*result[2:], result[1]], math.prod(weights[1:]))
