"""The int8 graph's decode: faster than the exact one, and its rare misses are within int8's own rounding.

The whole surface is sampled twice a cell along each axis. Then the pixels within half a cell of the best
sample are upsampled. Another pixel can be higher only on a ridge or second peak of nearly the same height.
"""

import numpy as np

from sanlite.export.graphs import bicubic
from sanlite.export.graphs.decode import add_outputs, grid, heatmap_shape, rule_of
from sanlite.export.graphs.edit import Graph
from sanlite.export.graphs.tensor import Tensor
from sanlite.model.description import LandmarkModel

_TAPS = np.arange(-2, 3)


def add_quick_decode(graph: Graph, model: LandmarkModel) -> None:
    """Replace the graph's `heatmaps` output with `points` and `scores`. The factor is a multiple of 4."""
    _, count, height, width = heatmap_shape(graph)
    factor = rule_of(model).factor
    # With all maps side by side, each axis is sampled by one large matrix product.
    maps = Tensor(graph, "heatmaps").transpose(0, 2, 1, 3).reshape(0, height, -1)
    row, column = _best_sample(maps, count, height, width)

    # Samples lie a quarter of a cell to either side of its centre. Reading the cells backwards for those
    # before it lets one set of weights serve every sample.
    (rows, down), (columns, across) = _cells_round_samples(height), _cells_round_samples(width)
    taps = row.look_up(rows.repeat(5, axis=1) * count * width, np.int32)
    taps += column.look_up(np.tile(columns, 5), np.int32)
    taps += maps.like(np.arange(count).repeat(25).reshape(-1, 1, 25) * width, np.int32)
    cells = maps.reshape(0, -1).op("GatherElements", taps.reshape(0, -1), axis=1)
    offsets = np.arange(factor) + 0.5 - factor / 4  # pixels from the cell's centre, towards the sample
    weights = bicubic.kernel(offsets[:, None] / factor - _TAPS)
    values = cells.reshape(-1, 25) @ np.kron(weights, weights).T
    pixel = values.op("ArgMax", axis=1)

    sample = (row * row.ints(2 * width) + column).reshape(-1, 1)
    centres = (grid(rows[:, 2], columns[:, 2]) + 0.5) * factor - 0.5
    away = pixel.look_up(grid(offsets, offsets)) * sample.look_up(grid(down, across))
    # Outside the upsampled map the values nearly equal those at its edge, so clipping loses nothing.
    xy = (sample.look_up(centres) + away).op("Clip", 0, width * factor - 1)
    add_outputs(graph, model, xy, values.op("GatherElements", pixel, axis=1))


def _best_sample(maps: Tensor, count: int, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The (batch, count, 1) row and column of the best sample in (batch, height, count * width) maps."""
    down, across = (bicubic.sampling(bicubic.position(np.arange(2 * n), 2), n) for n in (height, width))
    samples = (down @ maps).reshape(0, -1, width) @ across.T
    # ReduceMax is vectorised in ONNX Runtime and ArgMax is not, so ArgMax sees one row and one column.
    row = samples.max(2).reshape(0, -1, count, 1).op("ArgMax", axis=1, keepdims=0)
    index = row * row.ints(count) + row.ints(np.arange(count)[:, None])
    return row, samples.op("GatherND", index, batch_dims=1).op("ArgMax", axis=2)


def _cells_round_samples(cells: int) -> tuple[np.ndarray, np.ndarray]:
    """For each sample of an axis, the five cells round it and the direction that they are read in."""
    directions = np.tile([-1, 1], cells)
    taps = np.arange(cells).repeat(2)[:, None] + directions[:, None] * _TAPS
    return taps.clip(0, cells - 1), directions
