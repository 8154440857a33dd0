"""The int8 graph's decode: faster than the exact one, and its rare misses are within int8's own rounding.

The whole surface is sampled twice a cell along each axis. Then the pixels within half a cell of the best
sample are upsampled. Another pixel can be higher only on a ridge or second peak of nearly the same height.
"""

from typing import Any

import numpy as np

from sanlite.graphs import bicubic
from sanlite.graphs.decode import add_outputs, grid, heatmap_shape
from sanlite.graphs.edit import Graph

_TAPS = np.arange(-2, 3)


def add_quick_decode(graph: Graph, meta: dict[str, Any]) -> None:
    """Replace the graph's `heatmaps` output with `points` and `scores`. The factor is a multiple of 4."""
    _, count, height, width = heatmap_shape(graph)
    factor = meta["decode"]["factor"]
    # With all maps side by side, each axis is sampled by one large matrix product.
    maps = graph.reshape(graph.add("Transpose", ["heatmaps"], {"perm": [0, 2, 1, 3]}), [0, height, -1])
    row, column = _best_sample(graph, maps, count, height, width)

    # Samples lie a quarter of a cell to either side of its centre. Reading the cells backwards for those
    # before it lets one set of weights serve every sample.
    (rows, down), (columns, across) = _cells_round_samples(height), _cells_round_samples(width)
    taps = graph.add(
        "Add",
        [
            graph.add("Gather", [graph.constant(rows.repeat(5, axis=1) * count * width, np.int32), row]),
            graph.add("Gather", [graph.constant(np.tile(columns, 5), np.int32), column]),
        ],
    )
    taps = graph.add(
        "Add", [taps, graph.constant(np.arange(count).repeat(25).reshape(-1, 1, 25) * width, np.int32)]
    )
    cells = graph.add(
        "GatherElements", [graph.reshape(maps, [0, -1]), graph.reshape(taps, [0, -1])], {"axis": 1}
    )
    offsets = np.arange(factor) + 0.5 - factor / 4  # pixels from the cell's centre, towards the sample
    weights = bicubic.kernel(offsets[:, None] / factor - _TAPS)
    values = graph.add("MatMul", [graph.reshape(cells, [-1, 25]), graph.floats(np.kron(weights, weights).T)])
    pixel = graph.add("ArgMax", [values], {"axis": 1})

    sample = graph.reshape(
        graph.add("Add", [graph.add("Mul", [row, graph.ints(2 * width)]), column]), [-1, 1]
    )
    centres = (grid(rows[:, 2], columns[:, 2]) + 0.5) * factor - 0.5
    away = graph.add("Gather", [graph.floats(grid(offsets, offsets)), pixel])
    away = graph.add("Mul", [away, graph.add("Gather", [graph.floats(grid(down, across)), sample])])
    xy = graph.add("Add", [graph.add("Gather", [graph.floats(centres), sample]), away])
    # Outside the upsampled map the values nearly equal those at its edge, so clipping loses nothing.
    xy = graph.add("Clip", [xy, graph.floats(0), graph.floats(width * factor - 1)])
    add_outputs(graph, meta, xy, graph.add("GatherElements", [values, pixel], {"axis": 1}))


def _best_sample(graph: Graph, maps: str, count: int, height: int, width: int) -> tuple[str, str]:
    """The (batch, count, 1) row and column of the best sample in (batch, height, count * width) maps."""
    down, across = (bicubic.sampling(bicubic.position(np.arange(2 * n), 2), n) for n in (height, width))
    tall = graph.add("MatMul", [graph.floats(down), maps])
    samples = graph.add("MatMul", [graph.reshape(tall, [0, -1, width]), graph.floats(across.T)])
    # ReduceMax is vectorised in ONNX Runtime and ArgMax is not, so ArgMax sees one row and one column.
    highest = graph.reshape(graph.add("ReduceMax", [samples], {"axes": [2]}), [0, -1, count, 1])
    row = graph.add("ArgMax", [highest], {"axis": 1, "keepdims": 0})
    index = graph.add(
        "Add", [graph.add("Mul", [row, graph.ints(count)]), graph.ints(np.arange(count)[:, None])]
    )
    best_rows = graph.add("GatherND", [samples, index], {"batch_dims": 1})
    return row, graph.add("ArgMax", [best_rows], {"axis": 2})


def _cells_round_samples(cells: int) -> tuple[np.ndarray, np.ndarray]:
    """For each sample of an axis, the five cells round it and the direction that they are read in."""
    directions = np.tile([-1, 1], cells)
    taps = np.arange(cells).repeat(2)[:, None] + directions[:, None] * _TAPS
    return taps.clip(0, cells - 1), directions
