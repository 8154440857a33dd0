"""From an image to its candidates, as ONNX nodes. It follows `Pipeline.find`."""

import math
from typing import NamedTuple

import numpy as np

from sanlite.backends.peaks import STRIDE, UNIT
from sanlite.export.graphs.edit import Graph
from sanlite.export.graphs.tensor import Tensor, concat
from sanlite.pipeline.constants import CONSTANTS
from sanlite.pipeline.onnx.sampling import Image
from sanlite.pipeline.views import plan_views

_PEAKS_PER_CANDIDATE = 4
_SUPPRESSION_ROUNDS = 4
_LAST = -1e4  # a logit that sorts after any other


class Candidates(NamedTuple):
    """Boxes are (N, 2) and the rest (N, 1). A row's number in `order` settles ties."""

    centre: Tensor
    size: Tensor
    logit: Tensor
    order: Tensor
    kept: Tensor


def find(image: Image, network: Graph, threshold: float, least: float, most: int) -> Candidates:
    """The best peaks above `threshold` that reach `least`. A large image has a coarser view too."""

    def peaks(level: int) -> Candidates:
        return _peaks(image, network, math.log(threshold / (1 - threshold)), level, most)

    if frame := image.frame:
        levels = [peaks(level) for level in range(len(plan_views(frame[1], frame[0], None, False)[0]))]
    else:
        excess = image.size.min(0) * image.scale() - CONSTANTS.largest_face
        nothing = [np.zeros((1, width)) for width in (2, 2, 1, 1, 1)]
        levels = [peaks(0), Candidates(*excess.choose(lambda: peaks(1), nothing))]
    found = Candidates(*(concat(list(parts), 0) for parts in zip(*levels, strict=True)))
    kept = suppress(found) * (1 - (found.logit.op("Sigmoid") < least))
    rows = masked(found.logit, kept).top(most if frame else kept.sum(0, 0).clip(1, most))
    return Candidates(*(one.take(rows) for one in found._replace(kept=kept)))


def _peaks(image: Image, network: Graph, floor: float, level: int, most: int) -> Candidates:
    """`decode_peaks`, for one view."""
    view, step = image.view(level)
    (maps,) = view.through(network)
    # Logits count from the floor, so that a border of zeros is no peak and no peak's neighbour.
    maps = (maps - np.reshape([floor, 0, 0, 0, 0], (5, 1, 1))).op("Pad", maps.ints([0, 0, 1, 1] * 2))
    logits = maps.take([0], 1)
    tops = (logits > 0) * (1 - (logits < logits.op("MaxPool", kernel_shape=[3, 3], pads=[1] * 4)))
    peaks = most * _PEAKS_PER_CANDIDATE
    # The smallest view has 36 cells with its border, and a fixed graph may ask for more.
    ranked = masked(logits, tops).op("Pad", maps.ints([0, peaks]), 2 * _LAST)
    count = peaks if image.frame else tops.reshape(-1).sum(0).clip(1, peaks)
    index = ranked.top(count).cast(np.float32).reshape(-1, 1)

    rows, columns = maps.op("Shape").cast(np.float32).take([2, 3]).split(2)
    down, across = np.mgrid[-1:2, -1:2].reshape(2, 9)
    cells = (index + columns * down + across).clip(0, rows * columns - 1)
    logit, dx, dy, log_w, log_h = (one.reshape(-1, 9) for one in maps.reshape(5, -1).take(cells, 1).split(5))
    row = ((index + 0.5) / columns).op("Floor")
    x, y = index - row * columns + (across - 1) + dx, row + (down - 1) + dy
    near = abs(x - x.take([4], 1)) + abs(y - y.take([4], 1)) < log_w.take([4], 1).op("Exp")
    weight = (logit > 0) * near * (logit + floor).op("Sigmoid")
    weight /= weight.sum(1).maximum(1e-9)
    x, y, log_w, log_h = ((weight * one).sum(1) for one in (x, y, log_w, log_h))
    centre = (concat([x, y], 1) + 0.5) * STRIDE * step - 0.5
    size = concat([log_w, log_h], 1).op("Exp") * UNIT * step

    logit, kept = logit.take([4], 1) + floor, ranked.take(index) > 0
    return Candidates(centre, size, logit, index + level * CONSTANTS.tile**2, kept)


def masked(logit: Tensor, kept: Tensor) -> Tensor:
    return (logit * kept + (1 - kept) * _LAST).reshape(-1)


def suppress(boxes: Candidates) -> Tensor:
    """Non-maximum suppression with no shape that depends on the data: the new `kept`.

    A box goes if a better one that stays overlaps it. Each round settles one more link of such a chain.
    """
    low, high = (boxes.centre + boxes.size * sign for sign in (-0.5, 0.5))
    sides = high.reshape(-1, 1, 2).minimum(high) - low.reshape(-1, 1, 2).maximum(low)
    shared = sides.maximum(0).op("ReduceProd", axes=[2], keepdims=0)
    area = boxes.size.op("ReduceProd", axes=[1])
    overlaps = shared > (area + area.reshape(1, -1) - shared) * CONSTANTS.max_overlap
    lead = boxes.logit.reshape(1, -1) - boxes.logit
    beaten_by = overlaps * (lead > 0).maximum((1 - (lead < 0)) * (boxes.order.reshape(1, -1) < boxes.order))
    kept = boxes.kept
    for _ in range(_SUPPRESSION_ROUNDS):
        kept = boxes.kept * (1 - (beaten_by * kept.reshape(1, -1)).max(1))
    return kept
