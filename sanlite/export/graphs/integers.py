"""How floats map to 8-bit integers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike

from sanlite.export.graphs.edit import Graph
from sanlite.export.graphs.fold import is_layer

# The lowest and highest value to represent, by tensor name.
Ranges = Mapping[str, Sequence[float]]

# Without VNNI, x86 adds two uint8 x int8 products into 16 bits, which saturate. 2 * 255 * 64 still fits.
CPU_WEIGHT_LIMIT = 64
# A bias is stored in steps of input scale x weight scale, and must leave the 32-bit sum room.
_BIAS_LIMIT = 2**30


class Grid(NamedTuple):
    """A uint8 value q stands for scale * (q - zero)."""

    scale: float
    zero: int

    @classmethod
    def covering(cls, bounds: Sequence[float]) -> "Grid":
        low, high = min(bounds[0], 0.0), max(bounds[1], 0.0)
        scale = (high - low) / 255 or 1.0
        return cls(scale, round(-low / scale))


def takes_int8(graph: Graph, node: onnx.NodeProto) -> bool:
    """Every layer does, unless InstanceNorm follows: it magnifies the rounding of a quiet channel."""
    return is_layer(graph, node) and graph.sole_reader(node.output[0], "InstanceNormalization") is None


def add_rounding(graph: Graph, tensor: str, scale: ArrayLike, zero: np.ndarray) -> str:
    """Append a QuantizeLinear and DequantizeLinear pair, with one scale, or one for each output channel."""
    grid, axis = [graph.floats(scale), graph.constant(zero)], {"axis": 0} if zero.ndim else None
    return graph.add("DequantizeLinear", [graph.add("QuantizeLinear", [tensor, *grid], axis), *grid], axis)


def weight_scales(weight: np.ndarray, limit: np.ndarray | int) -> np.ndarray:
    """A scale for each output channel that takes its largest weight to `limit`."""
    return np.maximum(np.abs(weight).reshape(len(weight), -1).max(axis=1) / limit, 1e-12).astype(np.float32)


def quantise_layer(
    weight: np.ndarray, bias: np.ndarray, input_scale: float, limit: np.ndarray | int = CPU_WEIGHT_LIMIT
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The CPU's int8 weights, their scales and the int32 bias.

    Each weight's rounding error is added to the next weight. Neighbouring inputs are alike, so the errors
    mostly cancel, which wins back much of the precision that CPU_WEIGHT_LIMIT costs.
    """
    scales = np.maximum(weight_scales(weight, limit), np.abs(bias) / (input_scale * _BIAS_LIMIT))
    scales = scales.astype(np.float32)
    exact = weight.reshape(len(weight), -1) / scales[:, None].astype(np.float64)
    steps = np.diff(exact.cumsum(axis=1).round(), prepend=0)
    steps = steps.clip(-np.reshape(limit, (-1, 1)), np.reshape(limit, (-1, 1))).reshape(weight.shape)
    return steps.astype(np.int8), scales, np.round(bias / (scales * input_scale)).astype(np.int32)
