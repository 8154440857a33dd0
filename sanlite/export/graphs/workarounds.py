"""Rewrites that change no result, for runtimes that cannot run the usual graph."""

import numpy as np

from sanlite.export.graphs.edit import Graph, attributes_of, shape_of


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


def products_as_convolutions(source: Graph) -> Graph:
    """Rewrite each product with a constant fp32 matrix, since TensorRT-RTX has none on Turing GPUs."""
    graph = source.blank()

    def matrix(name: str) -> np.ndarray | None:
        value = graph.constants.get(name)
        return value if value is not None and value.ndim == 2 and value.dtype == np.float32 else None

    def convolve(tensor: str, weight: np.ndarray, axis: int, output: str = "") -> str:
        """Apply an (out, in) weight along the last axis, or the one before it."""
        before = graph.add("Shape", [tensor], {"end": axis})
        after = graph.ints([1]) if axis == -1 else graph.add("Shape", [tensor], {"start": -1})
        planes = graph.add("Concat", [graph.ints([-1, weight.shape[1], 1]), after], {"axis": 0})
        kernel = graph.floats(weight[..., None, None])
        result = graph.add("Conv", [graph.add("Reshape", [tensor, planes]), kernel])
        axes = [before, graph.ints([len(weight)]), after][: 1 - axis]
        return graph.add("Reshape", [result, graph.add("Concat", axes, {"axis": 0})], output=output)

    for node in source.nodes:
        left, right = (*node.input, "", "")[:2]
        settings = attributes_of(node)
        scaled = settings.get("alpha", 1) != 1 or settings.get("beta", 1) != 1
        plain = node.op_type in ("Gemm", "MatMul") and not scaled and not settings.get("transA")
        if plain and (weight := matrix(right)) is not None:
            weight, bias = weight if settings.get("transB") else weight.T, node.input[2:]
            product = convolve(left, weight, -1, "" if bias else node.output[0])
            if bias:
                graph.add("Add", [product, *bias], output=node.output[0])
        elif node.op_type == "MatMul" and (weight := matrix(left)) is not None:
            convolve(right, weight, -2, node.output[0])
        else:
            graph.nodes.append(node)
    return graph
