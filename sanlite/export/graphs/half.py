"""The fp16 graph. Every tensor's type is in the file, as TensorRT's strongly typed networks need."""

import graphlib

from onnxruntime.transformers.float16 import convert_float_to_float16

from sanlite.export.graphs.edit import Graph

# The first one's sums of squares overflow fp16.
_KEPT_IN_FLOAT = ["InstanceNormalization", "ConstantOfShape"]


def to_half(source: Graph, half_output: str) -> Graph:
    """A folded graph computed in fp16. Float inputs, and outputs other than `half_output`, stay fp32."""
    model = source.model()
    for node in model.graph.node:
        node.name = node.output[0]  # the converter names its casts after their nodes
    kept = [value.name for value in (*source.inputs, *source.outputs) if value.name != half_output]
    graph = Graph.read(convert_float_to_float16(model, keep_io_types=kept, op_block_list=_KEPT_IN_FLOAT))
    # It leaves its casts at the end, out of running order.
    makers = {name: at for at, node in enumerate(graph.nodes) for name in node.output}
    needs = {at: [makers[one] for one in node.input if one in makers] for at, node in enumerate(graph.nodes)}
    graph.nodes = [graph.nodes[at] for at in graphlib.TopologicalSorter(needs).static_order()]
    return graph
