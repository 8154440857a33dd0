"""Graphs for runtimes other than ONNX Runtime and TensorRT."""

from functools import cache

import numpy as np

from sanlite.export.graphs.cpu_int8 import NARROW_HEAD
from sanlite.export.graphs.edit import Graph, attributes_of, shape_of
from sanlite.export.graphs.fold import linear_layer
from sanlite.export.graphs.integers import Grid, Ranges, add_rounding, quantise_layer, takes_int8


def to_portable_int8(source: Graph, ranges: Ranges) -> Graph:
    """A folded graph with the CPU's integers, as plain Q/DQ pairs round float convolutions."""
    graph, tensors = source.blank(), source.tensors()
    layers = {node.output[0] for node in source.nodes if node.op_type == "Conv" and takes_int8(source, node)}

    @cache
    def pair(tensor: str) -> str:
        scale, zero = Grid.covering(ranges[tensor])
        return add_rounding(graph, tensor, scale, np.array(zero, np.uint8))

    def per_channel(steps: np.ndarray, scales: np.ndarray) -> str:
        inputs = steps, scales.astype(np.float32), np.zeros(len(steps), steps.dtype)
        return graph.add("DequantizeLinear", [graph.constant(one) for one in inputs], {"axis": 0})

    # A runtime fuses a layer only if all that read its result read it rounded. Narrow heads give floats.
    wanted = {node.input[0] for node in source.nodes if node.output[0] in layers}
    for name in layers:
        relu = source.sole_reader(name, "Relu")
        if relu or shape_of(tensors[name])[1] >= NARROW_HEAD:
            wanted.add(relu.output[0] if relu else name)
    for node in source.nodes:
        inputs = [pair(name) if name in wanted else name for name in node.input]
        if node.output[0] in layers:
            scale = Grid.covering(ranges[node.input[0]]).scale
            steps, scales, biases = quantise_layer(*linear_layer(source, node), scale)
            inputs[1:] = per_channel(steps, scales), per_channel(biases, scales * scale)
        graph.add(node.op_type, inputs, attributes_of(node), node.output[0])
        graph.nodes[-1].output.extend(node.output[1:])
    return graph


def separate_broadcasts(source: Graph) -> Graph:
    """Reshape each pooled summary, to no effect, or OpenCV fuses its layer with the Add and then fails."""
    graph, tensors = source.blank(), source.tensors()
    for node in source.nodes:
        addend = node.input[1] if node.op_type == "Add" else ""
        if addend in tensors and shape_of(tensors[addend])[2:] == [1, 1]:
            graph.add("Add", [node.input[0], graph.reshape(addend, [0, -1, 1, 1])], output=node.output[0])
        else:
            graph.nodes.append(node)
    return graph
