"""Small tools for writing and cutting ONNX graphs."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

# What JetPack 6's TensorRT and ONNX Runtime read.
OPSET = 17
IR_VERSION = 8
_LONGEST_SHAPE = 16  # a constant with more values is no shape, padding or list of axes

Shape = Sequence[int | str | None]


class Graph:
    """An ONNX graph under edit: nodes in running order, and constants as arrays.

    Nothing has to be deleted by hand, since `model` keeps only what the outputs need.
    """

    def __init__(self, inputs: Iterable[onnx.ValueInfoProto], outputs: Iterable[onnx.ValueInfoProto]) -> None:
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self._taken = {value.name for value in (*self.inputs, *self.outputs)}
        self._stored: dict[tuple[Any, ...], str] = {}

    @classmethod
    def read(cls, model: onnx.ModelProto | bytes) -> "Graph":
        source = (onnx.load_from_string(model) if isinstance(model, bytes) else model).graph
        graph = cls(source.input, source.output)
        graph.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in source.initializer}
        graph.nodes = list(source.node)
        graph._taken.update(graph.constants, *(node.output for node in graph.nodes))
        return graph

    def blank(self) -> "Graph":
        """The same inputs, outputs and constants with no nodes, for a pass to write its result into."""
        graph = Graph(self.inputs, self.outputs)
        graph.constants = dict(self.constants)
        graph._taken = set(self._taken)
        return graph

    def name(self, stem: str) -> str:
        """A tensor name that is not in use."""
        name, count = stem, 0
        while name in self._taken:
            count += 1
            name = f"{stem}.{count}"
        self._taken.add(name)
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None, stem: str = "constant") -> str:
        """Add a constant. Equal ones, such as the weights that both streams use, are stored once."""
        array = np.asarray(value, dtype)
        key = (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
        if key not in self._stored:
            self._stored[key] = self.name(stem)
            self.constants[self._stored[key]] = array
        return self._stored[key]

    def floats(self, value: ArrayLike) -> str:
        return self.constant(value, np.float32)

    def ints(self, value: ArrayLike) -> str:
        return self.constant(value, np.int64)

    def add(
        self, op: str, inputs: Sequence[str], attributes: Mapping[str, Any] | None = None, output: str = ""
    ) -> str:
        """Append a node with one output, and return that output's name."""
        output = output or self.name(op.lower())
        self._taken.add(output)
        self.nodes.append(helper.make_node(op, inputs, [output], **(attributes or {})))
        return output

    def reshape(self, tensor: str, shape: Sequence[int], output: str = "") -> str:
        return self.add("Reshape", [tensor, self.ints(shape)], output=output)

    def cast(self, tensor: str, dtype: DTypeLike, output: str = "") -> str:
        return self.add("Cast", [tensor], {"to": helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}, output)

    def scalar(self, tensor: str) -> float | None:
        """The value of a constant that holds one number."""
        value = self.constants.get(tensor)
        return None if value is None or value.size != 1 else value.item()

    def readers(self, tensor: str) -> list[onnx.NodeProto]:
        return [node for node in self.nodes if tensor in node.input]

    def sole_reader(self, tensor: str, op: str) -> onnx.NodeProto | None:
        """The `op` node that reads `tensor`, if nothing else does."""
        readers = self.readers(tensor)
        alone = len(readers) == 1 and all(value.name != tensor for value in self.outputs)
        return readers[0] if alone and readers[0].op_type == op else None

    def cut(self, inputs: Iterable[onnx.ValueInfoProto], outputs: Iterable[onnx.ValueInfoProto]) -> "Graph":
        """The part of the graph that computes `outputs` from `inputs`, without the inputs that it ignores."""
        graph = self.blank()
        graph.inputs, graph.outputs = list(inputs), list(outputs)
        given = {value.name for value in graph.inputs}
        needed = {value.name for value in graph.outputs}
        for node in reversed(self.nodes):
            if any(name in needed and name not in given for name in node.output):
                graph.nodes.append(node)
                needed.update(_reads(node))
        graph.nodes.reverse()
        graph.inputs = [value for value in graph.inputs if value.name in needed]
        graph.constants = {name: value for name, value in self.constants.items() if name in needed}
        return graph

    def pruned(self) -> "Graph":
        return self.cut(self.inputs, self.outputs)

    def model(self) -> onnx.ModelProto:
        kept = self.pruned()
        constants = [numpy_helper.from_array(value, name) for name, value in kept.constants.items()]
        graph = helper.make_graph(kept.nodes, "sanlite", kept.inputs, kept.outputs, constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="sanlite")

    def serialise(self) -> bytes:
        return self.model().SerializeToString()

    def tensors(self) -> dict[str, onnx.ValueInfoProto]:
        """The inferred type and shape of every input and computed tensor that the outputs need."""
        light = self.pruned()  # the graph without its weights
        # Inference copies the model several times, and needs no more of the weights than their shapes.
        weights = {name: value for name, value in light.constants.items() if value.size > _LONGEST_SHAPE}
        light.inputs += [describe(name, value.dtype, value.shape) for name, value in weights.items()]
        light.constants = {name: value for name, value in light.constants.items() if name not in weights}
        graph = onnx.shape_inference.infer_shapes(light.model(), data_prop=True).graph
        values = (*graph.input, *graph.value_info, *graph.output)
        return {value.name: value for value in values if value.name not in weights}


def _reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and those of an If's branches."""
    return [*node.input, *(name for one in node.attribute for inner in one.g.node for name in _reads(inner))]


def describe(name: str, dtype: DTypeLike, shape: Shape | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def shape_of(value: onnx.ValueInfoProto) -> list[Any]:
    """An int for each fixed axis, and a name for each dynamic one."""
    return [axis.dim_value or axis.dim_param for axis in value.type.tensor_type.shape.dim]


def dtype_of(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
