"""From a bundle's float graph to each of its variants."""

import json

from sanlite.export.graphs import parts
from sanlite.export.graphs.cpu_int8 import to_int8
from sanlite.export.graphs.decode import add_decode, rule_of
from sanlite.export.graphs.edit import Graph
from sanlite.export.graphs.fold import fold
from sanlite.export.graphs.half import to_half
from sanlite.export.graphs.integers import Ranges
from sanlite.export.graphs.patches import skip_images
from sanlite.export.graphs.quick_decode import add_quick_decode
from sanlite.export.graphs.symmetric import to_symmetric_int8
from sanlite.export.graphs.workarounds import separate_broadcasts
from sanlite.model.bundle import FLOAT_GRAPH, INT8_GRAPH, RANGES, Bundle


def derive(bundle: Bundle, precision: str, output: str, target: str, part: str = "fused") -> Graph:
    if (precision, output, target, part) == ("int8", "heatmaps", "onnxruntime", "fused"):
        return parts.cut(Graph.read(bundle.read(INT8_GRAPH)), bundle, part)
    ranges = json.loads(bundle.read(RANGES)) if precision == "int8" else {}
    graph = convert(folded_part(bundle, part), bundle, ranges, precision, output, target)
    if part in parts.STYLED:
        parts.add_picture(graph, bundle.landmarks)
    return graph


def folded_part(bundle: Bundle, part: str = "fused") -> Graph:
    return prepare(parts.cut(Graph.read(bundle.read(FLOAT_GRAPH)), bundle, part))


def prepare(graph: Graph) -> Graph:
    """What every precision starts from. Calibration ranges name the tensors of the result."""
    return skip_images(fold(graph))


def convert(graph: Graph, bundle: Bundle, ranges: Ranges, precision: str, output: str, target: str) -> Graph:
    """A folded graph in this precision, with the decode if it has heatmaps and `output` is points."""
    if precision == "fp16":
        graph = to_half(graph, output)
    elif precision == "int8" and target == "tensorrt":
        graph = to_symmetric_int8(graph, ranges)
    elif precision == "int8":
        graph = to_int8(graph, ranges, target == "portable")
    elif target == "portable":
        graph = separate_broadcasts(graph)
    if output == "points" and graph.outputs[0].name == "heatmaps":
        model = bundle.landmarks
        if precision == "int8" and target != "tensorrt" and rule_of(model).factor % 4 == 0:
            add_quick_decode(graph, model)
        else:
            add_decode(graph, model, static=target == "tensorrt" or precision == "fp16")
    return graph
