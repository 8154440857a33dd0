"""A layer list as ncnn's .param and .bin, fused as ncnn's own ncnnoptimize and ncnn2int8 would fuse it.

A blob holds our tensor's bytes less their zero. ncnn's int8 is symmetric, so it keeps about half of those
levels. Its additions, pooling and concatenation are in floats, as in every int8 model of its own.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from benchmarks.networks.base import Network, Shape
from sanlite.export.graphs.layers import ADD, CONVOLVE, NONE, PATCHES, POOL

_INT8_TAG, _FLOAT_TAG = (0x000D4B38).to_bytes(4, "little"), bytes(4)
_QUANTISED, _REQUANTISED = 2, 102  # a Convolution's int8_scale_term


class Node(NamedTuple):
    kind: str
    inputs: list[str]
    output: str
    settings: dict[int, object]  # by the numbers in ncnn's docs/developer-guide/operators.md
    shape: Shape | None = None


class NcnnFiles:
    """Tensor `n` is the blob named `n`."""

    def __init__(self, network: Network, int8: bool) -> None:
        self._network, self._int8 = network, int8
        self._zeros = [128, *network.layers.zero.tolist()]
        self.nodes = [Node("Input", [], "0", {})]
        self.bin = b""
        for number, layer in enumerate(network.layers, 1):
            if layer.operation != PATCHES:
                self._layer(number, layer)

    def param(self) -> str:
        """A blob may have only one reader, so a Split follows each that has several."""
        readers = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                readers[name].append(f"{name}>{node.output}")
        lines = []
        for kind, inputs, output, settings, _ in self.nodes:
            names = [f"{name}>{output}" if len(readers[name]) > 1 else name for name in inputs]
            pairs = [f"{key}={value}" for key, value in settings.items()]
            lines.append([kind, output, len(names), 1, *names, output, *pairs])
            if len(copies := readers[output]) > 1:
                lines.append(["Split", f"{output}>", 1, len(copies), output, *copies])
        header = [[7767517], [len(lines), sum(line[3] for line in lines)]]
        return "".join(" ".join(map(str, line)) + "\n" for line in header + lines)

    def _add(self, *fields: object) -> str:
        self.nodes.append(Node(*fields))
        return self.nodes[-1].output

    def _layer(self, number: int, layer: np.record) -> None:
        name, source, sizes = str(number), str(layer.inputs[0]), self._network.sizes
        if layer.operation == POOL:  # its scale goes into the weights of the layer after
            self._add("Pooling", [source], name, {0: 1, 4: 1})
        elif layer.addend == NONE:
            self._convolve(number, layer, name)
        else:
            if layer.operation == CONVOLVE:
                source = self._convolve(number, layer, f"{name}.conv")
            addend, (height, width, _) = str(layer.addend), sizes[number]
            if sizes[layer.addend] != sizes[number]:
                addend = self._add("Interp", [addend], f"{name}.up", {0: 1, 3: height, 4: width})
            factors = f"2,{layer.scale if layer.operation == ADD else 1:e},{layer.addend_scale:e}"
            total = f"{name}.sum" if layer.zero == 0 else name
            self._add("Eltwise", [source, addend], total, {0: 1, -23301: factors})
            if layer.zero == 0:
                self._add("ReLU", [total], name, {})

    def _convolve(self, number: int, layer: np.record, name: str) -> str:
        network = self._network
        inputs, shape = network.inputs[number - 1], network.shapes[number - 1]
        zeros = np.repeat([self._zeros[one] for one in inputs], [network.sizes[one][2] for one in inputs])
        steps = network.stored.weights[layer.first_weight :][: layer.channels * layer.kernel**2 * len(zeros)]
        steps = steps.reshape(layer.channels, -1, len(zeros)).transpose(0, 2, 1)
        channels = slice(layer.first_bias, layer.first_bias + layer.channels)
        scales = network.stored.scales[channels]
        biases = (network.stored.biases[channels] + np.einsum("oik,i->o", steps, zeros)) * scales
        weights = steps * scales[:, None, None]
        settings = {0: layer.channels, 9: int(layer.zero == 0 and layer.addend == NONE)}  # 9 is the ReLU
        source = str(inputs[0])
        if shape is None:
            maker = network.layers[inputs[0] - 1]
            self.bin += _FLOAT_TAG + _floats(
                weights * (maker.scale if maker.operation == POOL else 1), biases
            )
            return self._add("InnerProduct", [source], name, {**settings, 1: 1, 2: steps.size})

        if len(inputs) > 1:
            source = self._add("Concat", list(map(str, inputs)), f"{name}.joined", {})
        settings |= {1: layer.kernel, 3: layer.stride, 4: int(layer.kernel == 3), 5: 1, 6: steps.size}
        if self._int8:
            self.bin += _INT8_TAG + steps.tobytes() + bytes(-steps.size % 4)
            self.bin += _floats(biases, 1 / scales, min(map(self._int8_scale, inputs)))
            settings[8] = _QUANTISED
            if layer.addend == NONE and self._feeds_only_convolutions(number):
                self.bin += _floats(self._int8_scale(number))
                settings[8] = _REQUANTISED
        else:
            self.bin += _FLOAT_TAG + _floats(weights, biases)
        return self._add("Convolution", [source], name, settings, shape)

    def _int8_scale(self, number: int) -> float:
        zero = self._zeros[number]
        return 127 / max(zero, 255 - zero) if number else 1.0  # the image arrives as int8

    def _feeds_only_convolutions(self, number: int) -> bool:
        network = self._network
        readers = [index for index, inputs in enumerate(network.inputs) if number in inputs]
        direct = all(network.shapes[index] and len(network.inputs[index]) == 1 for index in readers)
        return direct and number not in (*network.layers.addend, *network.outputs)


def _floats(*arrays: np.ndarray | float) -> bytes:
    return b"".join(np.asarray(array, "<f4").tobytes() for array in arrays)
