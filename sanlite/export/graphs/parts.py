"""SAN's float graph cut into its generators and its detector."""

import numpy as np
import onnx

from sanlite.export.graphs.edit import Graph, describe, dtype_of, shape_of
from sanlite.export.graphs.tensor import Tensor
from sanlite.model.bundle import Bundle
from sanlite.model.description import LandmarkModel

STRIDE = 8  # crop pixels to a heatmap cell
# The parts that give an image, and that image's name in the float graph.
STYLED = {"generator_a": "styled_a", "generator_b": "styled_b", "aggregator": "aggregate"}


def landmark_outputs(model: LandmarkModel) -> list[onnx.ValueInfoProto]:
    shape = "batch", model.outputs, model.crop.size // STRIDE, model.crop.size // STRIDE
    return [describe("heatmaps", np.float32, shape), describe("face_logit", np.float32, ["batch"])]


def cut(graph: Graph, bundle: Bundle, part: str) -> Graph:
    """One of STYLED, "detector" or "fused", without the decode. A finder is all one part."""
    if bundle.is_finder:
        return graph
    side = bundle.landmarks.crop.size
    image = describe(STYLED.get(part, "aggregate"), np.float32, ["batch", 3, side, side])
    if part in STYLED:
        return graph.cut(graph.inputs, [image])
    return graph.cut(graph.inputs + [image] * (part == "detector"), landmark_outputs(bundle.landmarks))


def add_picture(graph: Graph, model: LandmarkModel) -> None:
    """Add the output `image`: a STYLED part's result as uint8 BGR, laid out like the crops."""
    middle = model.size.pixel_middle
    levels = Tensor(graph, graph.outputs[0].name).transpose(0, 2, 3, 1) * middle + middle
    graph.cast(levels.op("Round").op("Clip", 0, 255).name, np.uint8, "image")
    graph.outputs.append(describe("image", np.uint8, ["batch", model.crop.size, model.crop.size, 3]))


def without_pupils(content: bytes, model: LandmarkModel) -> bytes:
    """A landmark network's file as users get it, with the scheme's points alone."""
    if not model.has_pupils:
        return content
    graph = Graph.read(content)
    for at, value in enumerate(graph.outputs):
        if len(shape := shape_of(value)) > 1:
            whole = graph.name("with_pupils")
            for names in (names for node in graph.nodes for names in (node.input, node.output)):
                names[:] = [whole if name == value.name else name for name in names]
            shape[1] = model.scheme.count
            graph.add("Slice", [whole, *(graph.ints([one]) for one in (0, shape[1], 1))], output=value.name)
            graph.outputs[at] = describe(value.name, dtype_of(value), shape)
    return graph.serialise()
