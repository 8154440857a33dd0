"""Bicubic upsampling and argmax as ONNX nodes, without computing the whole upsampled ("large") map.

Between four neighbouring cells the upsampled surface is one bicubic patch, and no value of a patch exceeds
its largest Bezier control point. So only patches whose bound beats a value already seen are upsampled.
"""

from typing import Any

import numpy as np
from onnx import helper

from sanlite.graphs import bicubic
from sanlite.graphs.edit import Graph, describe, shape_of

# How many patches of each heatmap are searched in a graph whose shapes must not depend on the data.
STATIC_PATCHES = 32
# A bound within this share of the best value differs from it by rounding alone, as on a flat heatmap.
_ROUNDING = 2e-6
# Added to pixels outside the upsampled map, so that they never win.
_MASKED = -1e30


def add_decode(graph: Graph, meta: dict[str, Any], static: bool = False) -> None:
    """Replace the graph's fp32 `heatmaps` output with `points` and `scores`.

    The search is exact; with `static`, unless more than STATIC_PATCHES patches could hold the peak.
    """
    _, _, height, width = heatmap_shape(graph)
    factor = meta["decode"]["factor"]
    maps = graph.reshape("heatmaps", [-1, height, width])
    bounds = _bounds(graph, maps, height, width, factor)
    patches = _Patches(graph, maps, height, width, factor)

    if static:
        count = graph.ints([min(STATIC_PATCHES, (height + 1) * (width + 1))])
    else:
        likeliest = graph.add("ArgMax", [bounds], {"axis": 1})
        seen = graph.add("ReduceMax", [patches.upsample(likeliest)], {"axes": [2], "keepdims": 0})
        count = _count_contenders(graph, bounds, seen)
    chosen = graph.name("chosen")
    graph.nodes.append(helper.make_node("TopK", [bounds, count], [graph.name("bounds"), chosen], axis=1))

    # ReduceMax is vectorised in ONNX Runtime and ArgMax is not, so only the winner is searched for its pixel.
    highest = graph.add("ReduceMax", [patches.upsample(chosen)], {"axes": [2], "keepdims": 0})
    winner = graph.add("GatherElements", [chosen, graph.add("ArgMax", [highest], {"axis": 1})], {"axis": 1})
    pixel = graph.add("ArgMax", [patches.upsample(winner)], {"axis": 2, "keepdims": 0})
    corners = grid(_first_pixels(height, factor), _first_pixels(width, factor))
    offsets = grid(np.arange(factor), np.arange(factor))
    xy = graph.add(
        "Add",
        [
            graph.add("Gather", [graph.floats(corners), winner]),
            graph.add("Gather", [graph.floats(offsets), pixel]),
        ],
    )
    add_outputs(graph, meta, xy, graph.add("ReduceMax", [highest], {"axes": [1]}))


def heatmap_shape(graph: Graph) -> list[Any]:
    return next(shape_of(value) for value in graph.outputs if value.name == "heatmaps")


def grid(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Every (x, y), row by row."""
    return np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)


def add_outputs(graph: Graph, meta: dict[str, Any], xy: str, peak: str) -> None:
    """Turn each heatmap's pixel of the large map and its value into the outputs `points` and `scores`."""
    batch, count, _, width = heatmap_shape(graph)
    rule = meta["decode"]
    step = meta["input_size"] / (width * rule["factor"])
    points = graph.add("Add", [graph.add("Mul", [xy, graph.floats(step)]), graph.floats(step / 2 - 0.5)])
    graph.reshape(points, [-1, count, 2], "points")
    peak = graph.reshape(peak, [-1, count])
    if rule["score"] == "sigmoid":
        graph.add("Sigmoid", [graph.add("Div", [peak, graph.floats(rule["temperature"])])], output="scores")
    else:
        graph.add("Clip", [peak, graph.floats(0), graph.floats(1)], output="scores")
    graph.outputs = [
        describe("points", np.float32, [batch, count, 2]),
        describe("scores", np.float32, [batch, count]),
        *(value for value in graph.outputs if value.name != "heatmaps"),
    ]


def _first_pixels(cells: int, factor: int) -> np.ndarray:
    """Where each of an axis's cells + 1 patches starts. The outer two lie half outside the large map."""
    return np.arange(cells + 1) * factor - (factor + 1) // 2


def _control_points(cells: int, factor: int) -> np.ndarray:
    """The (4 * patches, cells) matrix that gives every patch's first control point, then its second..."""
    first = _first_pixels(cells, factor)
    start, stop = (pixels.clip(0, cells * factor - 1) for pixels in (first, first + factor - 1))
    t = np.linspace(0, 1, 4)[:, None]
    values = bicubic.sampling(bicubic.position(start + t * (stop - start), factor).ravel(), cells)
    bernstein = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    return np.linalg.solve(bernstein, values.reshape(4, -1)).reshape(-1, cells)


def _bounds(graph: Graph, maps: str, height: int, width: int, factor: int) -> str:
    """(maps, patches): a value that no pixel of the patch exceeds."""
    across = graph.add("MatMul", [maps, graph.floats(_control_points(width, factor).T)])
    controls = graph.add("MatMul", [graph.floats(_control_points(height, factor)), across])
    rows = graph.reshape(controls, [0, 4, (height + 1) * 4 * (width + 1)])
    rows = graph.reshape(graph.add("ReduceMax", [rows], {"axes": [1]}), [-1, 4, width + 1])
    return graph.reshape(graph.add("ReduceMax", [rows], {"axes": [1]}), [-1, (height + 1) * (width + 1)])


def _count_contenders(graph: Graph, bounds: str, seen: str) -> str:
    """How many patches could beat the value `seen`, in the heatmap that has the most; at least one."""
    slack = graph.add("Mul", [graph.add("Abs", [seen]), graph.floats(_ROUNDING)])
    above = graph.cast(graph.add("Greater", [bounds, graph.add("Add", [seen, slack])]), np.float32)
    most = graph.add(
        "ReduceMax", [graph.add("ReduceSum", [above, graph.ints([1])])], {"axes": [0], "keepdims": 0}
    )
    return graph.cast(graph.add("Max", [most, graph.floats([1])]), np.int64)


class _Patches:
    """Upsamples chosen patches, each by one matrix product with its 4x4 cells."""

    def __init__(self, graph: Graph, maps: str, height: int, width: int, factor: int) -> None:
        self.graph = graph
        self.cells = graph.reshape(maps, [0, height * width])
        rows, columns = (
            (np.arange(n + 1)[:, None] + np.arange(-2, 2)).clip(0, n - 1) for n in (height, width)
        )
        taps = rows[:, None, :, None] * width + columns[None, :, None, :]
        self.taps = graph.constant(taps.reshape(-1, 16), np.int32)

        second = _first_pixels(1, factor)[1] + np.arange(factor)
        weights = bicubic.kernel(bicubic.position(second, factor)[:, None] - np.arange(-1, 3))
        self.weights = graph.floats(np.kron(weights, weights).T)

        # Along an axis a patch is the first, an inner one or the last, which makes nine kinds of mask.
        pixels = _first_pixels(2, factor)[:, None] + np.arange(factor)
        inside = (pixels >= 0) & (pixels < 2 * factor)
        self.masks = graph.floats(np.where(np.kron(inside, inside), 0, _MASKED))
        row_kinds, column_kinds = (np.array([0, *[1] * (n - 1), 2]) for n in (height, width))
        self.kinds = graph.constant((row_kinds[:, None] * 3 + column_kinds).ravel(), np.int32)

    def upsample(self, patches: str) -> str:
        """(maps, k) patch numbers to (maps, k, factor * factor) values."""
        graph = self.graph
        taps = graph.reshape(graph.add("Gather", [self.taps, patches]), [0, -1])
        cells = graph.reshape(graph.add("GatherElements", [self.cells, taps], {"axis": 1}), [0, -1, 16])
        mask = graph.add("Gather", [self.masks, graph.add("Gather", [self.kinds, patches])])
        return graph.add("Add", [graph.add("MatMul", [cells, self.weights]), mask])
