"""The whole pipeline as one ONNX graph, from an image to its faces. It follows `pipeline/pipeline.py`.

Each candidate is a row of every tensor, and `kept` is 1 for those still in the running. There is always a
row, since not every runtime takes an empty batch.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from sanlite.backends.peaks import STRIDE, UNIT
from sanlite.errors import InputError
from sanlite.export.graphs import variant
from sanlite.export.graphs.edit import Graph, Shape, describe
from sanlite.export.graphs.tensor import Tensor, concat, hypot
from sanlite.model.bundle import Bundle
from sanlite.pipeline.constants import CONSTANTS
from sanlite.pipeline.onnx.sampling import Image
from sanlite.pipeline.shape import read_shape
from sanlite.pipeline.views import plan_views

MOST_FACES = 256  # bounds the memory that a crowd takes
LONGEST_FRAME = 8192
FIXED_FACES = 4  # of a fixed frame, unless told
SPARE_CANDIDATES = 2  # beyond `max_faces`, to take the place of those that are rejected
_PEAKS_PER_CANDIDATE = 4
_SUPPRESSION_ROUNDS = 4
_LAST = -1e4  # a logit that sorts after any other


class Place(NamedTuple):
    """A `RotatedBox` for each row. All are (N, 2); `right` is the cosine and sine of the roll."""

    centre: Tensor
    size: Tensor
    right: Tensor

    @property
    def down(self) -> Tensor:
        return self.right.take([1, 0], 1) * [-1, 1]


class Candidates(NamedTuple):
    """Boxes are (N, 2) and the rest (N, 1). A row's number in `order` settles ties."""

    centre: Tensor
    size: Tensor
    logit: Tensor
    order: Tensor
    kept: Tensor


Rows = TypeVar("Rows", Place, Candidates)


def check_pipeline(bundle: Bundle, frame: tuple[int, int] | None, max_faces: int | None) -> None:
    if bundle.landmarks.decode is None:
        raise InputError(f"{bundle.meta['name']} cannot be one graph; leave --frame and --max-faces out")
    if frame and not all(1 <= side <= LONGEST_FRAME for side in frame):
        raise InputError(f"--frame is {frame[0]}x{frame[1]}; expected sides from 1 to {LONGEST_FRAME}")
    if max_faces is not None and not 1 <= max_faces <= MOST_FACES:
        raise InputError(f"--max-faces is {max_faces}; expected 1 to {MOST_FACES}")


def pipeline_graph(
    bundle: Bundle,
    finder: Bundle,
    precision: str,
    target: str = "onnxruntime",
    frame: tuple[int, int] | None = None,
    max_faces: int | None = None,
) -> bytes:
    """The ONNX file. With `frame`, a width and height, every shape is fixed and it also gives `count`."""
    check_pipeline(bundle, frame, max_faces)
    most = max_faces or (FIXED_FACES if frame else MOST_FACES)
    shape: Shape = (frame[1], frame[0], 3) if frame else ("height", "width", 3)
    rows, count = most if frame else "faces", bundle.landmarks.scheme.count
    shapes = {"points": [count, 2], "scores": [count], "boxes": [4], "confidence": []}
    outputs = [describe(name, np.float32, [rows, *axes]) for name, axes in shapes.items()]
    graph = Graph([describe("image", np.uint8, shape)], [*outputs, describe("count", np.int32, [1])])
    writer = _Writer(Image(Tensor(graph, "image"), frame), bundle, finder, precision, target)
    for output, tensor in zip(graph.outputs, writer.faces(most), strict=True):
        graph.add("Identity", [tensor.name], output=output.name)
    if not frame:
        graph.outputs.pop()
    return graph.serialise()


class _Writer:
    def __init__(self, image: Image, bundle: Bundle, finder: Bundle, precision: str, target: str) -> None:
        self.image, self.model, self.finder = image, bundle.landmarks, finder.finder
        self.fixed, self.shape = image.frame is not None, read_shape(bundle)
        self.weight, self.threshold = self.model.rejection or (0.0, self.finder.threshold)
        self.jaw = self.model.scheme.regions.get("jaw", ())
        # The networks begin with a cast, so floats serve, except where integer layers read the pixels.
        self.pixel_type = np.uint8 if (precision, target) == ("int8", "onnxruntime") else np.float32
        self.finder_network, self.landmark_network = (
            Graph.read(variant(one, precision, target=target)) for one in (finder, bundle)
        )

    def faces(self, most: int) -> list[Tensor]:
        """Points, scores, boxes, confidence and count."""
        found = self.find(most + SPARE_CANDIDATES)
        width, height = found.size.split(2, 1)
        side = self.finder.landmark_scale * (width * height).op("Sqrt")
        centre = found.centre + height * [0, self.finder.landmark_shift]
        first = Place(centre, side * [1, 1], side * [0, 0] + [1, 0])
        points, scores, face_logit = self.locate_if_any(first, found.kept)
        fitted = self.fit(first, points)
        _, kept = self.rank(found, face_logit, fitted, CONSTANTS.second_pass_margin)

        # Second pass. With fixed shapes every row has one, and only the poor crops' count.
        poor = kept * self.is_poor(first, fitted)
        if self.fixed:
            second = self.locate(fitted)
        else:
            slot = poor.op("CumSum", poor.ints(0)).reshape(-1)
            rows = (poor / slot.reshape(-1, 1).maximum(1)).reshape(-1).top(slot.max(0).maximum(1))
            second = [
                one.take((slot - 1).maximum(0)) for one in self.locate_if_any(_take(fitted, rows), poor)
            ]
        gain = second[1] - scores
        share = poor * (gain.sum(1) * (CONSTANTS.blend_sharpness / self.model.scheme.count)).op("Sigmoid")
        scores += share * gain
        points += share.reshape(-1, 1, 1) * (second[0] - points)
        face_logit += poor * (second[2] - face_logit) / 2
        fitted = self.fit(first, points)
        logit, kept = self.rank(found._replace(kept=kept), face_logit, fitted, 0)

        count = kept.sum(0, 0).minimum(most)
        rows = _masked(logit, kept).top(most if self.fixed else count.maximum(1))
        # ONNX Runtime's Sigmoid wavers near 1, so that sure faces would seem out of order.
        confidence = 1 / (1 + (0 - logit).op("Exp"))
        results = [points.transpose(0, 2, 1), scores, self.boxes(found, fitted), confidence]
        if self.fixed:  # rows past the count are zero
            results = [
                one * mask for one, mask in zip(results, [kept.reshape(-1, 1, 1), *[kept] * 3], strict=True)
            ]
        else:
            rows = rows.op("Slice", rows.ints([0]), rows.ints(count))
        results[3] = results[3].reshape(-1)
        return [*(one.take(rows) for one in results), count.cast(np.int32)]

    def find(self, most: int) -> Candidates:
        """`Pipeline.find`. A large image has a second, coarser view, for a face that fills it."""
        levels: list[Sequence[Tensor]] = [self.peaks(0, most)]
        if frame := self.image.frame:
            views, _ = plan_views(frame[1], frame[0], None, False)
            levels += [self.peaks(level, most) for level in range(1, len(views))]
        else:
            excess = self.image.size.min(0) * self.image.scale() - CONSTANTS.largest_face
            nothing = [np.zeros((1, width)) for width in (2, 2, 1, 1, 1)]
            levels.append(excess.choose(lambda: list(self.peaks(1, most)), nothing))
        found = Candidates(*(concat(list(parts), 0) for parts in zip(*levels, strict=True)))
        kept = _suppress(found)
        return _take(found._replace(kept=kept), _masked(found.logit, kept).top(self.rows(kept, most)))

    def peaks(self, level: int, most: int) -> Candidates:
        """`decode_peaks`, for one view."""
        view, step = self.image.view(level)
        (maps,) = view.cast(self.pixel_type).through(self.finder_network)
        floor = math.log(self.finder.candidate_threshold / (1 - self.finder.candidate_threshold))
        # Logits count from the floor, so that a border of zeros is no peak and no peak's neighbour.
        maps = (maps - np.reshape([floor, 0, 0, 0, 0], (5, 1, 1))).op("Pad", maps.ints([0, 0, 1, 1] * 2))
        logits = maps.take([0], 1)
        tops = (logits > 0) * (1 - (logits < logits.op("MaxPool", kernel_shape=[3, 3], pads=[1] * 4)))
        peaks = most * _PEAKS_PER_CANDIDATE
        # The smallest view has 36 cells with its border, and a fixed graph may ask for more.
        ranked = _masked(logits, tops).op("Pad", maps.ints([0, peaks]), 2 * _LAST)
        index = ranked.top(self.rows(tops.reshape(-1, 1), peaks)).cast(np.float32).reshape(-1, 1)

        rows, columns = maps.op("Shape").cast(np.float32).take([2, 3]).split(2)
        down, across = np.mgrid[-1:2, -1:2].reshape(2, 9)
        cells = (index + columns * down + across).clip(0, rows * columns - 1)
        logit, dx, dy, log_w, log_h = (
            one.reshape(-1, 9) for one in maps.reshape(5, -1).take(cells, 1).split(5)
        )
        row = ((index + 0.5) / columns).op("Floor")
        x, y = index - row * columns + (across - 1) + dx, row + (down - 1) + dy
        near = abs(x - x.take([4], 1)) + abs(y - y.take([4], 1)) < log_w.take([4], 1).op("Exp")
        weight = (logit > 0) * near * (logit + floor).op("Sigmoid")
        weight /= weight.sum(1).maximum(1e-9)
        x, y, log_w, log_h = ((weight * one).sum(1) for one in (x, y, log_w, log_h))
        centre = (concat([x, y], 1) + 0.5) * STRIDE * step - 0.5
        size = concat([log_w, log_h], 1).op("Exp") * UNIT * step

        logit, kept = logit.take([4], 1) + floor, ranked.take(index) > 0
        if not self.weight:  # with no face head, nothing could save it later
            kept *= 1 - (logit.op("Sigmoid") < self.threshold)
        return Candidates(centre, size, logit, index + level * CONSTANTS.tile**2, kept)

    def rows(self, kept: Tensor, most: int) -> Tensor | int:
        return most if self.fixed else kept.sum(0, 0).clip(1, most)

    def locate_if_any(self, place: Place, wanted: Tensor) -> list[Tensor]:
        if self.fixed:
            return self.locate(place)
        count = self.model.scheme.count
        nothing = [np.zeros(shape) for shape in ((1, 2, count), (1, count), (1, 1))]
        return wanted.max(0, 0).choose(lambda: self.locate(place), nothing)

    def locate(self, place: Place) -> list[Tensor]:
        """One pass of the network and the shape model: (N, 2, K) points, scores, and (N, 1) face logits."""
        side, scale, _ = self.model.crop
        width, height = (self.framed(place.size) * (scale / side)).split(2, 1)
        right, down = place.right * width, place.down * height
        crops = self.image.crops(place.centre, right, down, side).cast(self.pixel_type)
        points, scores, face_logit = crops.through(self.landmark_network)
        u, v = (points.transpose(0, 2, 1) - (side - 1) / 2).split(2, 1)
        points = right.reshape(-1, 2, 1) * u + down.reshape(-1, 2, 1) * v
        if self.shape:  # by sums, since a GPU may round a MatMul to 10 bits
            rows = points.reshape(0, 2, 1, -1)
            real, imaginary = (
                (rows * part).sum(3, 0) for part in (self.shape.matrix.real, self.shape.matrix.imag)
            )
            points = real + imaginary.take([1, 0], 1) * [[-1], [1]]
        return [points + place.centre.reshape(-1, 2, 1), scores, face_logit.reshape(-1, 1)]

    def framed(self, size: Tensor) -> Tensor:
        return size.max(1) * [1, 1] if self.model.crop.square else size

    def fit(self, first: Place, points: Tensor) -> Place:
        place = first
        if self.model.scheme.eyes and self.jaw:
            named = (*self.model.scheme.eyes, self.jaw[len(self.jaw) // 2])
            left_eye, right_eye, chin = (points.take([index], 2).reshape(-1, 2) for index in named)
            turned = (chin - (left_eye + right_eye) / 2).take([1, 0], 1) * [1, -1]
            right = right_eye - left_eye + turned + [1e-9, 0]  # upright if the points coincide
            place = first._replace(right=right / hypot(*right.split(2, 1)))
        axes = place.right, place.down
        along = concat([(points * axis.reshape(-1, 2, 1)).sum(1) for axis in axes], 1)
        low, high = along.min(2, 0), along.max(2, 0)
        u, v = ((low + high) / 2).split(2, 1)
        return Place(
            axes[0] * u + axes[1] * v, (high - low).maximum(first.size * CONSTANTS.least_fit), axes[0]
        )

    def is_poor(self, used: Place, fitted: Place) -> Tensor:
        size = self.framed(fitted.size)
        zoom, shift = size / used.size, hypot(*(fitted.centre - used.centre).split(2, 1))
        return 1 - (
            (zoom.maximum(1 / zoom).max(1) < CONSTANTS.max_zoom)
            * (shift < size.take([0], 1) * CONSTANTS.max_shift)
            * (fitted.right.take([0], 1) > math.cos(CONSTANTS.max_roll))
        )

    def rank(self, found: Candidates, face_logit: Tensor, fitted: Place, margin: float) -> list[Tensor]:
        """Each row's logit, and whether it is within `margin` of the threshold and the best for its face."""
        logit = found.logit * (1 - self.weight) + face_logit * self.weight
        kept = found.kept * (1 - ((logit + margin).op("Sigmoid") < self.threshold))
        square = fitted.size.sum(1) * [0.5, 0.5]
        return [logit, _suppress(Candidates(fitted.centre, square, logit, found.order, kept))]

    def boxes(self, found: Candidates, fitted: Place) -> Tensor:
        """`face_box`."""
        centre, size = found.centre, found.size
        if len(self.jaw) > 1:
            (width, height), down = fitted.size.split(2, 1), fitted.down
            forehead, share = height * CONSTANTS.forehead, CONSTANTS.landmarks_share
            centre += (fitted.centre - down * forehead / 2 - centre) * share
            size += (hypot(fitted.right * width, down * (height + forehead)) - size) * share
        return concat([centre - size / 2, centre + size / 2], 1)


def _take(record: Rows, rows: Tensor) -> Rows:
    return type(record)(*(one.take(rows) for one in record))


def _masked(logit: Tensor, kept: Tensor) -> Tensor:
    return (logit * kept + (1 - kept) * _LAST).reshape(-1)


def _suppress(boxes: Candidates) -> Tensor:
    """Non-maximum suppression with no shape that depends on the data: the new `kept`.

    A box goes if a better one that stays overlaps it. Each round settles one more link of such a chain.
    """
    low, high = (boxes.centre + boxes.size * sign for sign in (-0.5, 0.5))
    shared = boxes.kept.like(1)
    for start, stop in zip(low.split(2, 1), high.split(2, 1), strict=True):
        shared *= (stop.minimum(stop.reshape(1, -1)) - start.maximum(start.reshape(1, -1))).maximum(0)
    area = boxes.size.take([0], 1) * boxes.size.take([1], 1)
    overlaps = shared > (area + area.reshape(1, -1) - shared) * CONSTANTS.max_overlap
    lead = boxes.logit.reshape(1, -1) - boxes.logit
    beaten_by = overlaps * (lead > 0).maximum((1 - (lead < 0)) * (boxes.order.reshape(1, -1) < boxes.order))
    kept = boxes.kept
    for _ in range(_SUPPRESSION_ROUNDS):
        kept = boxes.kept * (1 - (beaten_by * kept.reshape(1, -1)).max(1))
    return kept
