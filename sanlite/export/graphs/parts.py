"""SAN's float graph cut into its generators and its detector."""

from typing import Any

import numpy as np
import onnx

from sanlite.export.graphs.edit import Graph, describe
from sanlite.model.kinds import size_of

STRIDE = 8  # crop pixels to a heatmap cell
# The parts that give an image, and that image's name in the float graph.
STYLED = {"generator_a": "styled_a", "generator_b": "styled_b", "aggregator": "aggregate"}


def has_generators(meta: dict[str, Any]) -> bool:
    return meta["kind"] == "san" and "aggregate" in meta["architecture"]["streams"]


def landmark_outputs(meta: dict[str, Any]) -> list[onnx.ValueInfoProto]:
    cells = meta["input_size"] // STRIDE
    count = meta["landmarks"]["count"] + 2 * meta["architecture"].get("pupils", False)
    return [
        describe("heatmaps", np.float32, ["batch", count, cells, cells]),
        describe("face_logit", np.float32, ["batch"]),
    ]


def cut(graph: Graph, meta: dict[str, Any], part: str) -> Graph:
    """One of STYLED, "detector" or "fused", without the decode. A finder is all one part."""
    if meta["kind"] != "san":
        return graph
    if part in STYLED:
        return graph.cut(graph.inputs, [_image(STYLED[part], meta)])
    given = [_image("aggregate", meta)] if part == "detector" else []
    return graph.cut([*graph.inputs, *given], landmark_outputs(meta))


def every_part(graph: Graph, meta: dict[str, Any]) -> Graph:
    """A graph that computes each tensor of each part, for one calibration to serve them all."""
    fused = cut(graph, meta, "fused")
    if has_generators(meta):
        fused.outputs.append(_image("aggregate", meta))
    return fused


def add_picture(graph: Graph, meta: dict[str, Any]) -> None:
    """Add the output `image`: a STYLED part's result as uint8 BGR, laid out like the crops."""
    size = meta["input_size"]
    middle = graph.floats(size_of(meta["architecture"]).pixel_middle)
    last = graph.add("Transpose", [graph.outputs[0].name], {"perm": [0, 2, 3, 1]})
    levels = graph.add("Round", [graph.add("Add", [graph.add("Mul", [last, middle]), middle])])
    graph.cast(graph.add("Clip", [levels, graph.floats(0), graph.floats(255)]), np.uint8, "image")
    graph.outputs.append(describe("image", np.uint8, ["batch", size, size, 3]))


def _image(name: str, meta: dict[str, Any]) -> onnx.ValueInfoProto:
    return describe(name, np.float32, ["batch", 3, meta["input_size"], meta["input_size"]])
