"""The CPU's int8 graph: uint8 activations and int8 weights, in standard ONNX operators.

ONNX Runtime runs integer convolutions with channels last and cancels the Transposes round them. So a step
that is quicker with channels last is written between two Transposes, which cost nothing once loaded.
"""

from typing import NamedTuple

import numpy as np
import onnx

from sanlite.export.graphs.edit import Graph, attributes_of, dtype_of, shape_of
from sanlite.export.graphs.fold import is_patchwise, is_pointwise, linear_layer
from sanlite.export.graphs.integers import Grid, Ranges, quantise_layer, takes_int8
from sanlite.export.graphs.tensor import Tensor

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
# These only move or pick values, so they work on the integers as they are.
_MOVES = {"Transpose", "Reshape", "Flatten", "MaxPool", "DepthToSpace"}
# ONNX Runtime makes one integer kernel of these when they stand between DequantizeLinear and QuantizeLinear.
_FUSED = {"Add", "GlobalAveragePool"}
# A 1x1 layer with fewer outputs gives floats: it is too narrow for ONNX Runtime's fast kernel, and a
# finder's maps hold logits and lengths, which no one scale suits.
_NARROW_HEAD = 16


class _Integers(NamedTuple):
    name: str
    grid: Grid


def to_int8(source: Graph, ranges: Ranges, portable: bool) -> Graph:
    """A folded graph with its layers in integers. Inputs and outputs keep their types.

    OpenVINO cannot read a QLinearConv with a scale for each channel, so `portable` spells it out as Q/DQ.
    """
    return _Writer(source, ranges, portable).write()


class _Writer:
    """Writes the nodes in order. A tensor is quantised or dequantised only when a node needs that form."""

    def __init__(self, source: Graph, ranges: Ranges, portable: bool) -> None:
        self.source, self.ranges, self.portable = source, ranges, portable
        self.tensors = source.tensors()
        self.graph = source.blank()
        self.quantised: dict[str, _Integers] = {}
        self.in_floats = {"", *source.constants, *(value.name for value in source.inputs)}
        self.concat_inputs: dict[str, list[str]] = {}

    def write(self) -> Graph:
        for node in self.source.nodes:
            output = node.output[0]
            if output not in self.tensors or output in self.quantised or self._as_integers(node):
                continue
            for name in node.input:
                self._floats(name)
            self.graph.nodes.append(node)
            self.in_floats.update(node.output)
        for value in self.source.outputs:
            self._floats(value.name)
        return self.graph

    def _as_integers(self, node: onnx.NodeProto) -> bool:
        """Write the node in integers if it can be. A Relu after it is dropped, as uint8 clips at zero."""
        op, output = node.op_type, node.output[0]
        if takes_int8(self.source, node):
            self._layer(node, *linear_layer(self.source, node))
        elif op == "Cast" and dtype_of(self.tensors[node.input[0]]) == np.uint8 and output in self.ranges:
            self.quantised[output] = _Integers(node.input[0], Grid(1.0, 0))
        elif not node.input or node.input[0] not in self.quantised:
            return False
        elif op in ("Sub", "Mul", "Div"):
            return self._rescale(node)
        elif op == "Resize" and attributes_of(node)["mode"] == b"nearest":
            self._upsample(node)
        elif op in _MOVES:
            name, grid = self.quantised[node.input[0]]
            self.quantised[output] = _Integers(
                self.graph.add(op, [name, *node.input[1:]], attributes_of(node)), grid
            )
        elif op in _FUSED and all(name in self.quantised for name in node.input):
            result = self.graph.add(op, [self._dequantise(self.quantised[name]) for name in node.input])
            self._quantise(result, self._after_relu(output))
        elif op == "Concat" and self._feeds_pointwise_layer(node):
            self.concat_inputs[output] = list(node.input)
        else:
            return False
        return True

    def _layer(self, node: onnx.NodeProto, weight: np.ndarray, bias: np.ndarray) -> None:
        graph, attributes = self.graph, attributes_of(node)
        parts = self.concat_inputs.get(node.input[0])
        narrow = is_pointwise(node) and len(weight) < _NARROW_HEAD
        if node.op_type != "Conv" or (narrow and not parts):
            self._matmul(node, weight, bias)
            return
        if parts:
            name, channel_scales, zeros = self._join(parts)
            grid, weight = Grid(1.0, 0), weight * channel_scales[:, None, None]
        else:
            name, grid = self._integers(node.input[0])
        if weight.shape[1] % 4 and is_patchwise(node) and not is_pointwise(node):
            name, weight, attributes = self._widen_channels(name, weight)
        steps, scales, biases = quantise_layer(weight, bias, grid.scale)
        if parts:
            biases -= (steps[:, :, 0, 0] @ zeros).astype(np.int32)
        output = self._after_relu(node.output[0])
        if self.portable:
            constants = [self._per_channel(steps, scales), self._per_channel(biases, scales * grid.scale)]
            inputs = [self._dequantise(_Integers(name, grid)), *constants]
            self._quantise(graph.add("Conv", inputs, attributes), output)
            return
        weights = [graph.constant(steps), graph.floats(scales), graph.constant(0, np.int8)]
        result = Grid.covering(self.ranges[output])
        inputs = [name, *self._settings(grid), *weights, *self._settings(result), graph.constant(biases)]
        self.quantised[output] = _Integers(graph.add("QLinearConv", inputs, attributes), result)

    def _matmul(self, node: onnx.NodeProto, weight: np.ndarray, bias: np.ndarray) -> None:
        """A linear or 1x1 layer as an integer matrix product, whose result stays in floats."""
        graph, image = self.graph, node.op_type == "Conv"
        name, grid = self._integers(node.input[0])
        steps, scales, _ = quantise_layer(weight.reshape(weight.shape[:2]), bias, grid.scale)
        rows = Tensor(graph, name).transpose(*_TO_LAST) if image else Tensor(graph, name)
        sums = rows.op("MatMulInteger", rows.like(steps.T, np.int8), rows.like(grid.zero, np.uint8))
        if image:  # a scale for a whole plane is quicker than one for each of a few channels
            sums, scales, bias = sums.transpose(*_TO_FIRST), scales[:, None, None], bias[:, None, None]
        scaled = sums.cast(np.float32) * (scales * grid.scale)
        self.in_floats.add(graph.add("Add", [scaled.name, graph.floats(bias)], output=node.output[0]))

    def _widen_channels(self, image: str, weight: np.ndarray) -> tuple[str, np.ndarray, dict[str, list[int]]]:
        """Treat a row of a patch as one pixel of more channels: the fast kernels need a multiple of 4."""
        outputs, channels, height, width = weight.shape
        rows = Tensor(self.graph, image).transpose(*_TO_LAST).reshape(0, 0, -1, width * channels)
        weight = weight.transpose(0, 3, 1, 2).reshape(outputs, width * channels, height, 1)
        return rows.transpose(*_TO_FIRST).name, weight, {"strides": [height, 1]}

    def _upsample(self, node: onnx.NodeProto) -> None:
        """With channels last, Tile copies whole pixels and rows where Resize copies a byte at a time."""
        name, grid = self.quantised[node.input[0]]
        factor, channels = self.source.constants[node.input[2]][-1], shape_of(self.tensors[node.input[0]])[1]
        small = Tensor(self.graph, name).transpose(*_TO_LAST)
        large = small.op("Tile", small.ints([1, 1, factor, factor])).reshape(0, -1, 0, channels)
        self.quantised[node.output[0]] = _Integers(large.transpose(*_TO_FIRST).name, grid)

    def _join(self, parts: list[str]) -> tuple[str, np.ndarray, np.ndarray]:
        """Concatenate integers as they are. The 1x1 layer after takes each channel's scale and zero."""
        inputs = [self._integers(name) for name in parts]
        channels = [shape_of(self.tensors[name])[1] for name in parts]
        scales, zeros = np.repeat([part.grid for part in inputs], channels, axis=0).T
        return self.graph.add("Concat", [part.name for part in inputs], {"axis": 1}), scales, zeros

    def _rescale(self, node: onnx.NodeProto) -> bool:
        """Subtracting, multiplying or dividing by a constant changes only the scale and zero point."""
        name, (scale, zero) = self.quantised[node.input[0]]
        value = self.source.scalar(node.input[1])
        if value is None or value <= 0:
            return False
        if node.op_type == "Sub":
            shifted = zero + value / scale
            if shifted not in range(256):
                return False
            grid = Grid(scale, int(shifted))
        else:
            grid = Grid(scale * value if node.op_type == "Mul" else scale / value, zero)
        self.quantised[node.output[0]] = _Integers(name, grid)
        return True

    def _feeds_pointwise_layer(self, concat: onnx.NodeProto) -> bool:
        layer = self.source.sole_reader(concat.output[0], "Conv")
        return layer is not None and is_pointwise(layer) and attributes_of(concat)["axis"] == 1

    def _after_relu(self, tensor: str) -> str:
        relu = self.source.sole_reader(tensor, "Relu")
        return tensor if relu is None else relu.output[0]

    def _settings(self, grid: Grid) -> list[str]:
        return [self.graph.floats(grid.scale), self.graph.constant(grid.zero, np.uint8)]

    def _quantise(self, floats: str, tensor: str) -> None:
        grid = Grid.covering(self.ranges[tensor])
        self.quantised[tensor] = _Integers(
            self.graph.add("QuantizeLinear", [floats, *self._settings(grid)]), grid
        )

    def _dequantise(self, integers: _Integers, output: str = "") -> str:
        return self.graph.add(
            "DequantizeLinear", [integers.name, *self._settings(integers.grid)], output=output
        )

    def _per_channel(self, steps: np.ndarray, scales: np.ndarray) -> str:
        inputs = steps, scales.astype(np.float32), np.zeros(len(steps), steps.dtype)
        return self.graph.add("DequantizeLinear", [self.graph.constant(one) for one in inputs], {"axis": 0})

    def _integers(self, tensor: str) -> _Integers:
        if tensor not in self.quantised:
            self._quantise(tensor, tensor)
        return self.quantised[tensor]

    def _floats(self, tensor: str) -> None:
        if tensor not in self.in_floats:
            self.in_floats.add(self._dequantise(self.quantised[tensor], tensor))
