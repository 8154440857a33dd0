"""Bicubic upsampling and argmax as ONNX nodes, without computing the whole upsampled ("large") map.

Between four neighbouring cells the upsampled surface is one bicubic patch, and no value of a patch exceeds
its largest Bezier control point. So only patches whose bound beats a value already seen are upsampled.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sanlite.export.graphs import bicubic
from sanlite.export.graphs.edit import Graph, describe, shape_of
from sanlite.export.graphs.tensor import Tensor
from sanlite.model.description import Decode, LandmarkModel

# How many patches of each heatmap are searched in a graph whose shapes must not depend on the data.
STATIC_PATCHES = 32
# A bound within this share of the best value differs from it by rounding alone, as on a flat heatmap.
_ROUNDING = 2e-6
# Added to pixels outside the upsampled map, so that they never win.
_MASKED = -1e30


def add_decode(graph: Graph, model: LandmarkModel, static: bool = False) -> None:
    """Replace the graph's fp32 `heatmaps` output with `points` and `scores`.

    The search is exact; with `static`, unless more than STATIC_PATCHES patches could hold the peak.
    """
    _, _, height, width = heatmap_shape(graph)
    factor = rule_of(model).factor
    maps = Tensor(graph, "heatmaps").reshape(-1, height, width)
    bounds, upsample = _bounds(maps, height, width, factor), _upsampler(maps, height, width, factor)
    count: Tensor | int = min(STATIC_PATCHES, (height + 1) * (width + 1))
    if not static:  # as many patches as could beat the likeliest one, in the heatmap that has the most
        seen = upsample(bounds.op("ArgMax", axis=1)).max(2, 0)
        count = (bounds > seen + abs(seen) * _ROUNDING).sum(1).max(0, 0).maximum([1])
    chosen = bounds.top(count, axis=1)

    # ReduceMax is vectorised in ONNX Runtime and ArgMax is not, so only the winner is searched for its pixel.
    highest = upsample(chosen).max(2, 0)
    winner = chosen.op("GatherElements", highest.op("ArgMax", axis=1), axis=1)
    pixel = upsample(winner).op("ArgMax", axis=2, keepdims=0)
    corners = grid(_first_pixels(height, factor), _first_pixels(width, factor))
    offsets = grid(np.arange(factor), np.arange(factor))
    add_outputs(graph, model, winner.look_up(corners) + pixel.look_up(offsets), highest.max(1))


def rule_of(model: LandmarkModel) -> Decode:
    assert model.decode, "a model with heatmaps has one"
    return model.decode


def heatmap_shape(graph: Graph) -> list[Any]:
    return shape_of(graph.outputs[0])


def grid(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Every (x, y), row by row."""
    return np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)


def add_outputs(graph: Graph, model: LandmarkModel, xy: Tensor, peak: Tensor) -> None:
    """Turn each heatmap's pixel of the large map and its value into the outputs `points` and `scores`."""
    batch, count, _, width = heatmap_shape(graph)
    rule = rule_of(model)
    step = model.crop.size / (width * rule.factor)
    graph.reshape((xy * step + (step / 2 - 0.5)).name, [-1, count, 2], "points")
    peak = peak.reshape(-1, count)
    if rule.score == "sigmoid":
        graph.add("Sigmoid", [(peak / rule.temperature).name], output="scores")
    else:
        graph.add("Clip", [peak.name, graph.floats(0), graph.floats(1)], output="scores")
    shapes = {"points": [batch, count, 2], "scores": [batch, count]}
    graph.outputs[:1] = [describe(name, np.float32, shape) for name, shape in shapes.items()]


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


def _bounds(maps: Tensor, height: int, width: int, factor: int) -> Tensor:
    """(maps, patches): a value that no pixel of the patch exceeds."""
    controls = _control_points(height, factor) @ (maps @ _control_points(width, factor).T)
    rows = controls.reshape(0, 4, (height + 1) * 4 * (width + 1)).max(1)
    return rows.reshape(-1, 4, width + 1).max(1).reshape(-1, (height + 1) * (width + 1))


def _upsampler(maps: Tensor, height: int, width: int, factor: int) -> Callable[[Tensor], Tensor]:
    """From (maps, k) patch numbers to their (maps, k, factor * factor) values, by one matrix product."""
    cells = maps.reshape(0, height * width)
    rows, columns = ((np.arange(n + 1)[:, None] + np.arange(-2, 2)).clip(0, n - 1) for n in (height, width))
    taps = (rows[:, None, :, None] * width + columns[None, :, None, :]).reshape(-1, 16)
    second = _first_pixels(1, factor)[1] + np.arange(factor)
    weights = bicubic.kernel(bicubic.position(second, factor)[:, None] - np.arange(-1, 3))

    # Along an axis a patch is the first, an inner one or the last, which makes nine kinds of mask.
    pixels = _first_pixels(2, factor)[:, None] + np.arange(factor)
    inside = (pixels >= 0) & (pixels < 2 * factor)
    row_kinds, column_kinds = (np.array([0, *[1] * (n - 1), 2]) for n in (height, width))
    kinds = (row_kinds[:, None] * 3 + column_kinds).ravel()

    def upsample(patches: Tensor) -> Tensor:
        near = cells.op("GatherElements", patches.look_up(taps, np.int32).reshape(0, -1), axis=1)
        mask = patches.look_up(kinds, np.int32).look_up(np.where(np.kron(inside, inside), 0, _MASKED))
        return near.reshape(0, -1, 16) @ np.kron(weights, weights).T + mask

    return upsample
