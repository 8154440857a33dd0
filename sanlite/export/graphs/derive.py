"""From a bundle's float graph to each of its variants."""

import json
from typing import Any

from sanlite.export.graphs import parts
from sanlite.export.graphs.cpu_int8 import to_int8
from sanlite.export.graphs.decode import add_decode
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
    meta = bundle.meta
    if (precision, output, target, part) == ("int8", "heatmaps", "onnxruntime", "fused"):
        return parts.cut(Graph.read(bundle.read(INT8_GRAPH)), meta, part)
    ranges = json.loads(bundle.read(RANGES)) if precision == "int8" else {}
    graph = convert(folded_part(bundle, part), meta, ranges, precision, output, target)
    if part in parts.STYLED:
        parts.add_picture(graph, meta)
    return graph


def folded_part(bundle: Bundle, part: str = "fused") -> Graph:
    return prepare(parts.cut(Graph.read(bundle.read(FLOAT_GRAPH)), bundle.meta, part))


def prepare(graph: Graph) -> Graph:
    """What every precision starts from. Calibration ranges name the tensors of the result."""
    return skip_images(fold(graph))


def convert(
    folded: Graph, meta: dict[str, Any], ranges: Ranges, precision: str, output: str, target: str
) -> Graph:
    if precision == "fp16":
        graph = to_half(folded, output)
    elif precision == "int8":
        graph = (
            to_symmetric_int8(folded, ranges)
            if target == "tensorrt"
            else to_int8(folded, ranges, target == "portable")
        )
    else:
        graph = separate_broadcasts(folded) if target == "portable" else folded
    if output == "heatmaps" or all(value.name != "heatmaps" for value in graph.outputs):
        return graph
    if (precision, target) == ("int8", "onnxruntime") and meta["decode"]["factor"] % 4 == 0:
        add_quick_decode(graph, meta)
    else:
        add_decode(graph, meta, static=target == "tensorrt" or precision == "fp16")
    return graph
