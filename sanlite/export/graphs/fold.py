"""Computing ahead of time what does not depend on the input. Every other precision starts from the result."""

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from sanlite.export.graphs.edit import OPSET, Graph, attributes_of, shape_of


def fold(graph: Graph) -> Graph:
    """The same graph with plain fp32 weights, and each BatchNorm or gain merged into the layer before it."""
    return _merge_gains(_fix_shapes(_fold_constants(graph)))


def _fold_constants(source: Graph) -> Graph:
    graph = source.blank()
    for node in source.nodes:
        names = [name for name in node.input if name]
        if not all(name in graph.constants for name in names):
            graph.nodes.append(node)
        elif node.op_type == "Cast":
            dtype = helper.tensor_dtype_to_np_dtype(attributes_of(node)["to"])
            graph.constants[node.output[0]] = graph.constants[names[0]].astype(dtype)
        else:
            values = ReferenceEvaluator(node, opsets={"": OPSET}).run(
                None, {n: graph.constants[n] for n in names}
            )
            graph.constants.update(zip(node.output, map(np.asarray, values), strict=True))
    return graph


def _fix_shapes(source: Graph) -> Graph:
    """Give a Reshape a constant shape if only one axis varies. Traced, it computes one in every run."""
    graph, tensors = source.blank(), source.tensors()
    for node in source.nodes:
        computed = node.op_type == "Reshape" and node.input[1] not in source.constants
        known = shape_of(tensors[node.output[0]]) if computed and node.output[0] in tensors else []
        shape = [size if isinstance(size, int) else -1 for size in known]
        if shape and shape.count(-1) <= 1:
            graph.reshape(node.input[0], shape, node.output[0])
        else:
            graph.nodes.append(node)
    return graph


def _merge_gains(source: Graph) -> Graph:
    graph = source.blank()
    merged = set()
    for node in source.nodes:
        if is_layer(source, node) and (after := _gain_after(source, node.output[0])):
            weight, bias = linear_layer(source, node)
            output, gain, shift = after
            scaled = graph.floats(weight * gain.reshape(-1, *[1] * (weight.ndim - 1)))
            inputs = [node.input[0], scaled, graph.floats(bias * gain + shift)]
            if node.op_type == "Conv":
                graph.add("Conv", inputs, attributes_of(node), output)
            else:
                graph.add("Gemm", inputs, {"transB": 1}, output)
            merged.add(output)
        elif node.output[0] not in merged:
            graph.nodes.append(node)
    return graph


def _gain_after(graph: Graph, tensor: str) -> tuple[str, np.ndarray, np.ndarray] | None:
    """If `tensor` is only ever scaled and shifted: the result's name, the gain and the shift."""
    if norm := graph.sole_reader(tensor, "BatchNormalization"):
        gain, shift, mean, variance = (graph.constants[name].astype(np.float64) for name in norm.input[1:])
        gain = gain / np.sqrt(variance + attributes_of(norm)["epsilon"])
        return norm.output[0], gain, shift - mean * gain
    product = graph.sole_reader(tensor, "Mul")
    if product and (factor := graph.scalar(product.input[1])) is not None:
        return product.output[0], np.array(factor), np.zeros(())
    return None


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
