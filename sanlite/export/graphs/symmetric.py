"""TensorRT's int8 graph: signed values with a zero point of 0, since it refuses any other."""

from functools import cache

import numpy as np
import onnx

from sanlite.export.graphs.edit import Graph, attributes_of
from sanlite.export.graphs.integers import Ranges, add_rounding, takes_int8, weight_scales


def to_symmetric_int8(source: Graph, ranges: Ranges) -> Graph:
    """A folded graph with a QuantizeLinear and DequantizeLinear pair on what each convolution reads."""
    graph = source.blank()
    layers = {node.output[0]: node.input[0] for node in source.nodes if _has_int8_kernel(source, node)}
    convolved = set(layers.values())

    @cache
    def activation(tensor: str) -> str:
        if tensor not in convolved:
            return tensor
        low, high = ranges[tensor]
        return add_rounding(graph, tensor, max(-low / 128, high / 127) or 1.0, np.zeros((), np.int8))

    for node in source.nodes:
        if node.output[0] in layers:
            # Both streams use the same weights. As NVIDIA's own quantiser does, give each layer its copy.
            own = graph.name(node.input[1])
            graph.constants[own] = source.constants[node.input[1]]
            scales = weight_scales(graph.constants[own], 127)
            weight = add_rounding(graph, own, scales, np.zeros(len(scales), np.int8))
            inputs = [activation(node.input[0]), weight, *node.input[2:]]
        elif node.op_type == "Add":  # TensorRT fuses a residual add only if its shortcut is int8 too
            inputs = [activation(name) for name in node.input]
        else:
            graph.nodes.append(node)
            continue
        graph.add(node.op_type, inputs, attributes_of(node), node.output[0])
    return graph


def _has_int8_kernel(graph: Graph, node: onnx.NodeProto) -> bool:
    """TensorRT may have no int8 kernel for a convolution of 4 or fewer channels with no ReLU after it."""
    if node.op_type != "Conv" or not takes_int8(graph, node):
        return False
    return (
        graph.constants[node.input[1]].shape[1] > 4 or graph.sole_reader(node.output[0], "Relu") is not None
    )
