"""A network with its input, and what the benchmark asks of a runtime."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sanlite.export.graphs.layers import CONVOLVE, NONE, PATCHES, POOL, read_layers
from sanlite.model.bundle import Bundle

Size = Sequence[int]  # a tensor's height, width and channels


class Shape(NamedTuple):
    """A convolution. The height and width are its output's."""

    height: int
    width: int
    kernel: int
    stride: int
    inputs: int
    outputs: int

    @property
    def multiply_adds(self) -> int:
        return self.height * self.width * self.kernel**2 * self.inputs * self.outputs

    def stands_for(self, ours: "Shape") -> bool:
        """The ONNX graphs have a few more inputs where our list merges a 1x1 layer into the next."""
        return self._replace(inputs=ours.inputs) == ours and 1 <= self.inputs / ours.inputs < 1.1

    def __str__(self) -> str:
        return "{2}x{2}/{3}, {4} to {5}, {0}x{1}".format(*self)


def convolution_shape(source: Size, result: Size, depth: int) -> Shape | None:
    """`depth` is the weights of one output channel. None for a pooled tensor, which is too quick to time."""
    height, width, outputs = result
    stride = source[0] // height
    inputs = source[1] * source[2] // (width * stride)  # the int8 graph regroups the pixels of the image
    shape = Shape(height, width, math.isqrt(depth // inputs), stride, inputs, outputs)
    return shape if height * width > 1 else None


class Step(NamedTuple):
    """One entry of a runtime's profile."""

    shape: Shape | None  # None for all but convolutions
    seconds: float


class Network:
    """A bundle's layers on one image, with the size of each tensor and the shape of each layer."""

    def __init__(self, bundle: Bundle, pixels: np.ndarray) -> None:
        self.bundle, self.pixels, self.stored = bundle, pixels, read_layers(bundle)
        self.layers = self.stored.layers.copy().view(np.recarray)
        # To the peers, a 1x1 layer on patches is the 4x4 layer on the image that it stands for.
        stems = np.isin(self.layers.inputs[:, 0], np.flatnonzero(self.layers.operation == PATCHES) + 1)
        self.layers.inputs[stems, 0], self.layers.kernel[stems], self.layers.stride[stems] = 0, 4, 4
        self.inputs = [[int(number) for number in row if number != NONE] for row in self.layers.inputs]
        self.outputs = (np.flatnonzero(self.layers.zero == NONE) + 1).tolist()
        self.sizes: list[Size] = [pixels.shape]
        self.shapes: list[Shape | None] = []
        for layer, inputs in zip(self.layers, self.inputs, strict=True):
            source = (*self.sizes[inputs[0]][:2], sum(self.sizes[number][2] for number in inputs))
            sides = [
                1 if layer.operation == POOL else side // (int(layer.stride) or 1) for side in source[:2]
            ]
            self.sizes.append((*sides, int(layer.channels)))
            shape = convolution_shape(source, self.sizes[-1], int(layer.kernel) ** 2 * source[2])
            self.shapes.append(shape if layer.operation == CONVOLVE else None)


class Runtime(ABC):
    """One network, opened in one configuration of a runtime, on one thread."""

    name: str
    configuration: str

    @abstractmethod
    def run(self) -> Sequence[np.ndarray]:
        """The maps with their channels first, and for a landmark network the face logit."""

    def seconds(self) -> float:
        begun = time.perf_counter()
        self.run()
        return time.perf_counter() - begun

    @abstractmethod
    def run_profiled(self, calls: int) -> None:
        """Add a turn of runs to the profile."""

    @abstractmethod
    def profile(self) -> list[Step]:
        """Every step's typical time in the profiled runs. Call it once, after the last of them."""
