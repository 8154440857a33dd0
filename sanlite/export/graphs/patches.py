"""Skipping the aggregate image where only the detector's stem reads it.

A compact generator ends by spreading a 1x1 layer's channels over 4x4 pixels, and the stem starts by gathering
the same 4x4 pixels. All between is linear, so the two are one 1x1 layer and no full-size image is needed.
"""

from collections import defaultdict

import numpy as np
import onnx

from sanlite.export.graphs.edit import Graph, attributes_of
from sanlite.export.graphs.fold import is_patchwise, is_pointwise, linear_layer


def skip_images(source: Graph) -> Graph:
    """Merge those layers in a folded graph. One with other generators, or none, comes back as it is."""
    graph = source.blank()
    producers = {node.output[0]: node for node in source.nodes}
    for node in source.nodes:
        if not (is_patchwise(node) and _merge(graph, producers, node)):
            graph.nodes.append(node)
    return graph.pruned()


def _merge(graph: Graph, producers: dict[str, onnx.NodeProto], stem: onnx.NodeProto) -> bool:
    terms: dict[str, float] = defaultdict(float)
    _collect_terms(graph, producers, stem.input[0], 1.0, terms)
    shuffled = {name: last for name in terms if (last := _layer_before_shuffle(producers, name, stem))}
    images = [name for name in terms if name not in shuffled]
    if not shuffled or len(images) != 1:
        return False
    weight, bias = linear_layer(graph, stem)
    gather = weight.reshape(len(weight), -1)  # channel, row, column: the order of a pixel shuffle
    layers = [(terms[name] * gather, *linear_layer(graph, last)) for name, last in shuffled.items()]
    merged = np.hstack([factor @ last[:, :, 0, 0] for factor, last, _ in layers])[:, :, None, None]
    shift = sum(factor @ last_bias for factor, _, last_bias in layers)

    output = stem.output[0]  # ranges.json names the new tensors, so their names must not vary
    inputs = [images[0], graph.floats(weight * terms[images[0]]), graph.floats(bias)]
    direct = graph.add("Conv", inputs, attributes_of(stem), f"{output}.direct")
    hidden = graph.add(
        "Concat", [last.input[0] for last in shuffled.values()], {"axis": 1}, f"{output}.hidden"
    )
    pointwise = attributes_of(next(iter(shuffled.values())))
    inputs = [hidden, graph.floats(merged), graph.floats(shift)]
    correction = graph.add("Conv", inputs, pointwise, f"{output}.correction")
    graph.add("Add", [direct, correction], output=output)
    return True


def _collect_terms(
    graph: Graph, producers: dict[str, onnx.NodeProto], tensor: str, factor: float, terms: dict[str, float]
) -> None:
    """Write `tensor` as a weighted sum of the tensors that it was added up from."""
    node = producers.get(tensor)
    if node and node.op_type == "Add":
        for name in node.input:
            _collect_terms(graph, producers, name, factor, terms)
    elif node and node.op_type == "Mul" and (gain := graph.scalar(node.input[1])) is not None:
        _collect_terms(graph, producers, node.input[0], factor * gain, terms)
    else:
        terms[tensor] += factor


def _layer_before_shuffle(
    producers: dict[str, onnx.NodeProto], tensor: str, stem: onnx.NodeProto
) -> onnx.NodeProto | None:
    """The 1x1 layer whose pixel shuffle is `tensor`, if its blocks are the stem's patches."""
    shuffle = producers.get(tensor)
    if shuffle is None or shuffle.op_type != "DepthToSpace":
        return None
    attributes, last = attributes_of(shuffle), producers[shuffle.input[0]]
    fits = attributes["mode"] == b"CRD" and [attributes["blocksize"]] * 2 == attributes_of(stem)["strides"]
    return last if fits and is_pointwise(last) else None
