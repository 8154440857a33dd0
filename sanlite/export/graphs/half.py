"""The fp16 graph. Every tensor's type is in the file, as TensorRT's strongly typed networks need."""

from collections.abc import Collection

import numpy as np

from sanlite.export.graphs.edit import Graph, attributes_of, describe, dtype_of, shape_of

# Their sums of squares overflow fp16.
_KEPT_IN_FLOAT = {"InstanceNormalization"}


def to_half(source: Graph, half_outputs: Collection[str] = ()) -> Graph:
    """A folded graph computed in fp16. Float inputs, and outputs not in `half_outputs`, stay fp32."""
    floats = {name for name, value in source.tensors().items() if dtype_of(value) == np.float32}
    floats |= {name for name, value in source.constants.items() if value.dtype == np.float32}
    graph = source.blank()
    halves: dict[str, str] = {}
    singles = {value.name for value in source.inputs} | set(source.constants)

    def half(name: str) -> str:
        if name in floats and name not in halves:
            known = name in graph.constants
            halves[name] = (
                graph.constant(graph.constants[name], np.float16) if known else graph.cast(name, np.float16)
            )
        return halves.get(name, name)

    def single(name: str) -> str:
        if name in floats and name not in singles:
            singles.add(graph.cast(halves[name], np.float32, name))
        return name

    for node in source.nodes:
        output, attributes = node.output[0], attributes_of(node)
        if node.op_type in _KEPT_IN_FLOAT or (node.op_type == "ConstantOfShape" and output in floats):
            singles.add(graph.add(node.op_type, [single(name) for name in node.input], attributes, output))
            continue
        if node.op_type == "Cast" and output in floats:
            halves[output] = graph.cast(half(node.input[0]), np.float16)
            continue
        # Resize's scales are fp32 whatever its data are.
        inputs = [
            name if node.op_type == "Resize" and at else half(name) for at, name in enumerate(node.input)
        ]
        renamed = {
            name: name if name in half_outputs else graph.name(f"{name}.fp16")
            for name in floats & set(node.output)
        }
        graph.add(node.op_type, inputs, attributes, renamed.get(output, output))
        graph.nodes[-1].output.extend(renamed.get(name, name) for name in node.output[1:])
        halves.update(renamed)

    for at, value in enumerate(graph.outputs):
        if value.name in half_outputs:
            graph.outputs[at] = describe(value.name, np.float16, shape_of(value))
        else:
            single(value.name)
    return graph
