"""Computing ahead of time what does not depend on the input. Every other precision starts from the result."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from sanlite.export.graphs.edit import Graph, attributes_of, shape_of

# These would make tensors that a bundle's stored ranges do not name, or layers of other forms.
_UNWANTED = {"TransposeOptimizer", "MatMulAddFusion", "GemmTransposeFusion", "GemmSumFusion", "ReshapeFusion"}


def fold(graph: Graph) -> Graph:
    """The same graph with plain fp32 weights, and each BatchNorm or gain merged into the layer before it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(path := Path(folder, "folded.onnx"))
        providers = ["CPUExecutionProvider"]
        onnxruntime.InferenceSession(graph.serialise(), options, providers, disabled_optimizers=_UNWANTED)
        return _tidy(Graph.read(path.read_bytes()))


def _tidy(graph: Graph) -> Graph:
    """Store the streams' shared weights once, and give a Reshape a constant shape if only one axis varies."""
    tensors, stored = graph.tensors(), {name: graph.constant(one) for name, one in [*graph.constants.items()]}
    for node in graph.nodes:
        node.input[:] = [stored.get(name, name) for name in node.input]
        if node.op_type == "Reshape" and node.input[1] not in graph.constants and node.output[0] in tensors:
            shape = [size if isinstance(size, int) else -1 for size in shape_of(tensors[node.output[0]])]
            if shape and shape.count(-1) <= 1:
                node.input[1] = graph.ints(shape)
    return graph.pruned()


def is_layer(graph: Graph, node: onnx.NodeProto) -> bool:
    """Whether the node is a traced Conv2d or Linear."""
    return node.op_type in ("Conv", "Gemm", "MatMul") and set(node.input[1:]) <= graph.constants.keys()


def linear_layer(graph: Graph, node: onnx.NodeProto) -> tuple[np.ndarray, np.ndarray]:
    """A layer's weight, outputs first, and its bias."""
    weight = graph.constants[node.input[1]]
    if node.op_type != "Conv" and not attributes_of(node).get("transB"):
        weight = weight.T
    bias = graph.constants[node.input[2]] if len(node.input) > 2 else np.zeros(len(weight), np.float32)
    return weight, bias


def is_patchwise(node: onnx.NodeProto) -> bool:
    """Whether the node is a convolution whose windows neither overlap nor leave gaps."""
    if node.op_type != "Conv":
        return False
    conv = attributes_of(node)
    return conv["kernel_shape"] == conv["strides"] and not any(conv["pads"]) and conv["group"] == 1


def is_pointwise(node: onnx.NodeProto) -> bool:
    return is_patchwise(node) and attributes_of(node)["strides"] == [1, 1]
