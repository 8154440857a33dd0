"""From a folded float graph and its calibration ranges to the native backend's layer list."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from sanlite.export.graphs.edit import Graph, attributes_of, shape_of
from sanlite.export.graphs.fold import is_pointwise, linear_layer
from sanlite.export.graphs.integers import Grid, Ranges, quantise_layer
from sanlite.export.graphs.layers import (
    ADD,
    CONVOLVE,
    LAYER,
    MAX_GROUP,
    MAX_INPUTS,
    NONE,
    PATCHES,
    POOL,
    LayerList,
)

_WINDOWS = {(1, 1, 0), (3, 1, 1), (3, 2, 1), (4, 4, 0)}  # kernel, stride and padding
_MAX_CHANNELS, _MAX_LAYERS, _MAX_SIDE = 1024, 512, 2048  # as in the C++
_MAX_WEIGHTS = 2**24  # the C++ takes 2**28 packed bytes, and a weight takes 8 and its padding
_USUAL_VIEW = (256, 320)  # of a 640x480 frame, for a finder


class _NoKernel(Exception):
    """The graph has a node that the native backend cannot run."""


class _Tensor(NamedTuple):
    number: int
    grid: Grid
    channels: int


def to_layers(graph: Graph, ranges: Ranges) -> LayerList | None:
    """The graph's layer list, or None for a network that needs other kernels, such as the paper's."""
    try:
        return _Writer(graph.pruned(), ranges).write()
    except _NoKernel:
        return None


def _quantise(
    weight: np.ndarray, bias: np.ndarray, input_scale: float, channels: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `quantise_layer`, with each output's weights as fine as MAX_GROUP allows."""
    largest = np.abs(weight).max(axis=(1, 2, 3))
    limits = (MAX_GROUP * largest / _largest_group(weight, channels).clip(1e-30)).clip(1, 127).astype(int)
    while True:  # rounding may take a group over again
        steps, scales, biases = quantise_layer(weight, bias, input_scale, limits)
        too_large = _largest_group(steps, channels) > MAX_GROUP
        if not too_large.any():
            return steps, scales, biases
        limits -= too_large


def _largest_group(weight: np.ndarray, channels: Sequence[int]) -> np.ndarray:
    """For each output, the largest sum of one sign among the groups that MAX_GROUP limits."""
    parts = np.split(weight.transpose(0, 2, 3, 1).astype(np.float32), np.cumsum(channels)[:-1], axis=3)
    padded = [np.pad(part, [(0, 0)] * 3 + [(0, -part.shape[3] % 16)]) for part in parts]
    blocks = np.concatenate(padded, axis=3).reshape(len(weight), -1, 16)
    in_first = np.arange(16) % 4 < 2
    members = np.stack([in_first, ~in_first], axis=1).astype(np.float32)
    return np.maximum(blocks.clip(0) @ members, (-blocks).clip(0) @ members).max(axis=(1, 2))


class _Writer:
    def __init__(self, graph: Graph, ranges: Ranges) -> None:
        self.graph, self.ranges = graph, ranges
        self.makers = {node.output[0]: node for node in graph.nodes}
        self.tensors: dict[str, _Tensor] = {}
        self.layers: list[np.ndarray] = []
        self.weights: dict[bytes, int] = {}  # where each starts; the two streams share theirs
        self.biases: list[int] = []
        self.scales: list[float] = []

    def write(self) -> LayerList:
        for output in self.graph.outputs:
            node = self.makers[output.name]
            # The face logit is flattened. Without a face head, the heatmaps' gain is a node of its own.
            gain = self.graph.scalar(node.input[1]) if node.op_type == "Mul" else None
            if gain or node.op_type == "Reshape":
                node = self.makers[node.input[0]]
            if node.op_type == "Conv":
                channels = self._convolve(node, None).channels
                self.scales[-channels:] = [scale * (gain or 1) for scale in self.scales[-channels:]]
            elif output.name != "face_logit":  # which is a constant without a face head
                raise _NoKernel
        sides = shape_of(self.graph.inputs[0])[1:3]
        image = sides if isinstance(sides[0], int) else _USUAL_VIEW
        weights = b"".join(self.weights)
        if len(self.layers) > _MAX_LAYERS or max(image) > _MAX_SIDE or len(weights) > _MAX_WEIGHTS:
            raise _NoKernel
        return LayerList(
            np.array(self.layers, LAYER),
            np.frombuffer(weights, np.int8),
            np.array(self.biases, np.int32),
            np.array(self.scales, np.float32),
            np.array(image, np.int32),
        )

    def _tensor(self, name: str) -> _Tensor:
        """The tensor as bytes. Its layer is written when it is first needed, after those that it reads."""
        if name not in self.tensors:
            self.tensors[name] = self._write_node(name)
        return self.tensors[name]

    def _write_node(self, name: str) -> _Tensor:
        node = self.makers[name]
        if self._is_image(node):
            image = _Tensor(0, Grid(1 / 128, 128), 3)
            return self._append(PATCHES, [image], image.grid, None, channels=48)
        if name not in self.ranges:
            raise _NoKernel
        grid = Grid.covering(self.ranges[name])
        if node.op_type == "Relu":  # its range starts at 0, so rounding to bytes does it
            node = self.makers[node.input[0]]
        if node.op_type == "Conv":
            return self._convolve(node, grid)
        if node.op_type == "GlobalAveragePool":
            return self._rescale(POOL, self._tensor(node.input[0]), grid)
        if node.op_type != "Add" or not set(node.input) <= self.makers.keys():
            raise _NoKernel
        first, second = self._tensor(node.input[0]), self.makers[node.input[1]]
        if second.op_type == "Conv" and not self._is_pooled(second):
            return self._convolve(second, grid, first)
        if second.op_type == "Resize":
            doubles = self.graph.constants[second.input[2]].tolist() == [1, 1, 2, 2]
            if not doubles or attributes_of(second)["mode"] != b"nearest":
                raise _NoKernel
            return self._rescale(ADD, first, grid, self._tensor(second.input[0]))
        return self._rescale(ADD, first, grid, self._tensor(node.input[1]))

    def _is_image(self, node: onnx.NodeProto) -> bool:
        """Whether the node ends `(pixels - 128) / 128`, which only changes what the bytes mean."""
        for op in ("Div", "Sub"):
            if node.op_type != op or self.graph.scalar(node.input[1]) != 128:
                return False
            node = self.makers[node.input[0]]
        return node.op_type == "Transpose"

    def _is_pooled(self, node: onnx.NodeProto) -> bool:
        while node.op_type in ("Conv", "Relu"):
            node = self.makers[node.input[0]]
        return node.op_type == "GlobalAveragePool"

    def _convolve(self, node: onnx.NodeProto, grid: Grid | None, addend: _Tensor | None = None) -> _Tensor:
        attributes, source = attributes_of(node), self.makers[node.input[0]]
        kernel, stride, padding = (attributes[key][0] for key in ("kernel_shape", "strides", "pads"))
        names = source.input if source.op_type == "Concat" else node.input[:1]
        weight, bias = linear_layer(self.graph, node)
        fits = len(names) <= (MAX_INPUTS if kernel == 1 else 1) and len(weight) <= _MAX_CHANNELS
        if not fits or (kernel, stride, padding) not in _WINDOWS or attributes["group"] != 1:
            raise _NoKernel
        if self._is_image(source) != (kernel == 4):
            raise _NoKernel
        if kernel == 4:
            weight, kernel, stride = weight.transpose(0, 2, 3, 1).reshape(-1, 48, 1, 1), 1, 1
        inputs, weight, bias = self._sources(names, weight, bias)
        channels = [one.channels for one in inputs]
        input_scales, zeros = np.repeat([one.grid for one in inputs], channels, 0).T
        # Concatenated inputs differ in scale, which their weights make up for.
        relative = (input_scales / input_scales[0]).astype(np.float32)[:, None, None]
        steps, scales, biases = _quantise(weight * relative, bias, input_scales[0], channels)
        biases = biases - np.einsum("oiyx,i->o", steps, zeros).astype(np.int64)

        packed = steps.transpose(0, 2, 3, 1).tobytes()
        first_weight = self.weights.setdefault(packed, sum(map(len, self.weights)))
        fields = {"kernel": kernel, "stride": stride, "first_weight": first_weight}
        fields["first_bias"] = len(self.biases)
        self.biases += biases.tolist()
        self.scales += (scales * input_scales[0] / (grid.scale if grid else 1)).tolist()
        return self._append(CONVOLVE, inputs, grid, addend, channels=len(weight), **fields)

    def _sources(
        self, names: Sequence[str], weight: np.ndarray, bias: np.ndarray
    ) -> tuple[list[_Tensor], np.ndarray, np.ndarray]:
        """The tensors that a convolution reads, and its weight and bias for those.

        A stage's heatmaps come from a 1x1 layer with no ReLU, and only the next stage's 1x1 layer reads them.
        The two are merged, which saves a layer and its rounding.
        """
        inputs, parts = [], []
        for name in names:
            maker = self.makers[name]
            if weight.shape[2] == 1 and is_pointwise(maker):
                inputs.append(self._tensor(maker.input[0]))
                first, first_bias = linear_layer(self.graph, maker)
                second, weight = weight[:, : len(first), 0, 0], weight[:, len(first) :]
                parts.append(np.tensordot(second, first.astype(np.float64), 1))
                bias = bias + second @ first_bias.astype(np.float64)
            else:
                inputs.append(self._tensor(name))
                part, weight = np.split(weight, [inputs[-1].channels], axis=1)
                parts.append(part)
        return inputs, np.concatenate(parts, axis=1), bias

    def _rescale(self, operation: int, source: _Tensor, grid: Grid, addend: _Tensor | None = None) -> _Tensor:
        scale = source.grid.scale / grid.scale
        fields = {"channels": source.channels, "scale": scale, "offset": -source.grid.zero * scale}
        return self._append(operation, [source], grid, addend, **fields)

    def _append(
        self, operation: int, inputs: list[_Tensor], grid: Grid | None, addend: _Tensor | None, **fields: Any
    ) -> _Tensor:
        """Without a `grid`, the layer gives floats. `fields` are its other fields of LAYER."""
        result = grid or Grid(1.0, 0)
        addend_scale = addend.grid.scale / result.scale if addend else 0.0
        addend_offset = addend.grid.zero * addend_scale if addend else 0.0
        layer = np.zeros((), LAYER)
        for name, value in {
            **fields,
            "operation": operation,
            "inputs": [one.number for one in inputs] + [NONE] * (MAX_INPUTS - len(inputs)),
            "addend": addend.number if addend else NONE,
            "zero": grid.zero if grid else NONE,
            "addend_scale": addend_scale,
            "offset": fields.get("offset", 0) + result.zero - addend_offset,
        }.items():
            layer[name] = value
        self.layers.append(layer)
        return _Tensor(len(self.layers), result, fields["channels"])
