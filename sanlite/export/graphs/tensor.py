"""Arithmetic on a graph's tensors, written as in NumPy. Each operation appends a node."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper

from sanlite.export.graphs.edit import Graph, describe

Branch = Callable[[], Sequence["Tensor"]]


def _binary(op: str, swap: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda self, other: self.like(other).op(op, self) if swap else self.op(op, other)


@dataclass(frozen=True, eq=False)
class Tensor:
    """Plain numbers become fp32 constants. Comparisons give fp32 0 or 1, so a product is a logical and."""

    graph: Graph
    name: str

    __array_ufunc__ = None  # so that an array on the left also reaches the methods below
    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swap=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swap=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", swap=True)
    maximum, minimum = _binary("Max"), _binary("Min")

    def __gt__(self, other: Any) -> "Tensor":
        return self.op("Greater", other).cast(np.float32)

    def __lt__(self, other: Any) -> "Tensor":
        return self.op("Less", other).cast(np.float32)

    def __abs__(self) -> "Tensor":
        return self.op("Abs")

    def like(self, value: Any, dtype: DTypeLike = np.float32) -> "Tensor":
        """`value` in this graph. A list may mix numbers with tensors of one axis."""
        if isinstance(value, Tensor):
            return value if dtype == np.float32 else value.cast(dtype)
        if isinstance(value, list) and any(isinstance(one, Tensor) for one in value):
            return concat([self.like(one if isinstance(one, Tensor) else [one], dtype) for one in value], 0)
        return Tensor(self.graph, self.graph.constant(value, dtype))

    def ints(self, value: Any) -> "Tensor":
        return self.like(value, np.int64)

    def op(self, op: str, *others: Any, **attributes: Any) -> "Tensor":
        names = ["" if other is None else self.like(other).name for other in others]
        return Tensor(self.graph, self.graph.add(op, [self.name, *names], attributes))

    def cast(self, dtype: DTypeLike) -> "Tensor":
        return Tensor(self.graph, self.graph.cast(self.name, dtype))

    def reshape(self, *shape: Any) -> "Tensor":
        return self.op("Reshape", self.ints(list(shape)))

    def take(self, indices: Any, axis: int = 0) -> "Tensor":
        return self.op("Gather", self.like(indices, np.int32), axis=axis)

    def look_up(self, table: np.ndarray, dtype: DTypeLike = np.float32) -> "Tensor":
        """The rows of a constant table at these integer indices."""
        return self.like(table, dtype).op("Gather", self)

    def sum(self, axis: int, keepdims: int = 1) -> "Tensor":
        return self.op("ReduceSum", self.ints([axis]), keepdims=keepdims)

    def max(self, axis: int, keepdims: int = 1) -> "Tensor":
        return self.op("ReduceMax", axes=[axis], keepdims=keepdims)

    def min(self, axis: int, keepdims: int = 1) -> "Tensor":
        return self.op("ReduceMin", axes=[axis], keepdims=keepdims)

    def clip(self, low: Any, high: Any) -> "Tensor":
        return self.maximum(low).minimum(high)

    def where(self, condition: "Tensor", otherwise: Any) -> "Tensor":
        return condition.op("Greater", 0).op("Where", self, otherwise)

    def transpose(self, *axes: int) -> "Tensor":
        return self.op("Transpose", perm=axes)

    def split(self, count: int, axis: int = 0) -> list["Tensor"]:
        """The first `count` entries along an axis, which each keeps."""
        return [self.take([index], axis) for index in range(count)]

    def top(self, count: Any, axis: int = 0) -> "Tensor":
        """The indices of the `count` largest values along an axis, largest first."""
        self.op("TopK", self.ints(count if isinstance(count, Tensor) else [count]), axis=axis)
        self.graph.nodes[-1].output.append(indices := self.graph.name("indices"))
        return Tensor(self.graph, indices)

    def through(self, network: Graph) -> list["Tensor"]:
        """The outputs of a copy of `network` that reads this tensor. Copies share their weights."""
        graph = self.graph
        names = {name: graph.constant(value) for name, value in network.constants.items()}
        for node in network.nodes:  # TensorRT's int8 layers keep their own, as `to_symmetric_int8` wrote them
            if node.op_type == "QuantizeLinear" and (weight := node.input[0]) in network.constants:
                names[weight] = graph.name(weight)
                graph.constants[names[weight]] = network.constants[weight]
        names |= {"": "", network.inputs[0].name: self.name}
        for node in network.nodes:
            names |= {name: graph.name(name) for name in node.output}
            graph.nodes.append(copy := type(node)(op_type=node.op_type, attribute=node.attribute))
            copy.input.extend(names[name] for name in node.input)
            copy.output.extend(names[name] for name in node.output)
        return [Tensor(graph, names[value.name]) for value in network.outputs]

    def choose(self, then: Branch, otherwise: Branch | Iterable[Any]) -> list["Tensor"]:
        """The fp32 results of `then` if this number is above 0. Only the chosen branch's nodes run."""
        graph, condition, branches = self.graph, self.op("Greater", 0), {}
        for key, branch in (("then_branch", then), ("else_branch", otherwise)):
            start = len(graph.nodes)
            values = branch() if callable(branch) else branch
            outputs = [describe(self.like(one).op("Identity").name, np.float32, None) for one in values]
            branches[key] = helper.make_graph(graph.nodes[start:], key, [], outputs)
            del graph.nodes[start:]
        names = [graph.name("if") for _ in outputs]
        graph.nodes.append(helper.make_node("If", [condition.name], names, **branches))
        return [Tensor(graph, name) for name in names]


def concat(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0].op("Concat", *parts[1:], axis=axis)


def hypot(x: Tensor, y: Tensor) -> Tensor:
    return (x * x + y * y).op("Sqrt")
