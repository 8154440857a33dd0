"""From places in an image to the points of their faces, as ONNX nodes. It follows `Pipeline.detect`."""

import math
from typing import Any, NamedTuple

from sanlite.export.graphs.edit import Graph
from sanlite.export.graphs.tensor import Tensor, concat, hypot
from sanlite.model.bundle import Bundle
from sanlite.pipeline.constants import CONSTANTS
from sanlite.pipeline.onnx.sampling import Image
from sanlite.pipeline.shape import read_shape


class Place(NamedTuple):
    """A `RotatedBox` for each row. All are (N, 2); `right` is the cosine and sine of the roll."""

    centre: Tensor
    size: Tensor
    right: Tensor

    @property
    def down(self) -> Tensor:
        return times_i(self.right)


class Seen(NamedTuple):
    """What the landmark network has found, and the `Place` round it."""

    points: Tensor  # (N, 2, K), with the pupils last
    scores: Tensor
    face_logit: Tensor  # (N, 1)
    centre: Tensor
    size: Tensor
    right: Tensor

    @property
    def fitted(self) -> Place:
        return Place(self.centre, self.size, self.right)


class Locator:
    def __init__(self, image: Image, bundle: Bundle, network: Graph) -> None:
        self.image, self.model, self.shape = image, bundle.landmarks, read_shape(bundle)
        self.network, self.jaw = network, self.model.scheme.regions.get("jaw", ())
        self.eyes_and_chin = self.model.scheme.eyes_and_chin

    def first_pass(self, place: Place) -> Seen:
        points, scores, face_logit = self._locate(place)
        return Seen(points, scores, face_logit, *self.fit(points, place.size))

    def crop_again(
        self, first: Place, used: Place, seen: Seen, kept: Tensor, passes: int, scores: Tensor | None = None
    ) -> Seen:
        """`Pipeline._crop_again`, up to `passes` times, for kept rows that did not fit the `used` crop.

        With the last pass's `scores`, a face whose chin scores low is cropped again too.
        """
        if not passes:
            return seen
        chin = None
        if scores and self.eyes_and_chin:
            unclear = scores.sum(1) < CONSTANTS.clear_face * self.model.outputs
            chin = scores.take(self.eyes_and_chin[2:], 1) + unclear
        crop, poor = self._next_crop(used, seen.fitted, chin)
        due = kept * poor

        def blended() -> Seen:
            points, scores, face_logit = self._locate_rows(crop, due)
            gain = scores - seen.scores
            share = due * (gain.sum(1) * (CONSTANTS.blend_sharpness / self.model.outputs)).op("Sigmoid")
            points = seen.points + share.reshape(-1, 1, 1) * (points - seen.points)
            face_logit = seen.face_logit + due * (face_logit - seen.face_logit) / 2
            after = Seen(points, seen.scores + share * gain, face_logit, *self.fit(points, first.size))
            return self.crop_again(first, crop, after, due, passes - 1, scores if chin else None)

        return blended() if self.image.frame else Seen(*due.max(0, 0).choose(blended, seen))

    def _locate_rows(self, place: Place, due: Tensor) -> list[Tensor]:
        """A pass that counts only where it is due. With fixed shapes every row has one."""
        if self.image.frame:
            return self._locate(place)
        slot = due.op("CumSum", due.ints(0))
        rows = (due / slot.maximum(1)).reshape(-1).top(slot.max(0, 0))
        located = self._locate(Place(*(one.take(rows) for one in place)))
        return [one.take((slot - 1).maximum(0).reshape(-1)) for one in located]

    def _locate(self, place: Place) -> list[Tensor]:
        """One pass of the network and the shape model."""
        side, scale, _ = self.model.crop
        width, height = (self._framed(place.size) * (scale / side)).split(2, 1)
        right, down = place.right * width, place.down * height
        points, scores, face_logit = self.image.crops(place.centre, right, down, side).through(self.network)
        u, v = (points.transpose(0, 2, 1) - (side - 1) / 2).split(2, 1)
        points = right.reshape(-1, 2, 1) * u + down.reshape(-1, 2, 1) * v
        if self.shape:  # by sums, since a GPU may round a MatMul to 10 bits
            rows, matrix = points.reshape(0, 2, 1, -1), self.shape.matrix
            points = (rows * matrix.real).sum(3, 0) + times_i((rows * matrix.imag).sum(3, 0), 3)
        return [points + place.centre.reshape(-1, 2, 1), scores, face_logit.reshape(-1, 1)]

    def _framed(self, size: Tensor) -> Tensor:
        return size.max(1) * [1, 1] if self.model.crop.square else size

    def fit(self, points: Tensor, first_size: Any) -> Place:
        """`Pipeline.fit`, for a first crop of this size."""
        if self.eyes_and_chin:
            eyes_and_chin = points.take(self.eyes_and_chin, 2)
            across, down = ((eyes_and_chin * weights).sum(2, 0) for weights in ([-1, 1, 0], [-0.5, -0.5, 1]))
            right = across - times_i(down) + [1e-9, 0]  # upright if the points coincide
            right /= hypot(*right.split(2, 1))
        else:
            right = points.take(0, 2) * 0 + [1, 0]
        down = times_i(right)
        along = concat([(points * axis.reshape(-1, 2, 1)).sum(1) for axis in (right, down)], 1)
        low, high = along.min(2, 0), along.max(2, 0)
        u, v = ((low + high) / 2).split(2, 1)
        return Place(right * u + down * v, (high - low).maximum(first_size * CONSTANTS.least_fit), right)

    def _next_crop(self, used: Place, fitted: Place, chin: Tensor | None) -> tuple[Place, Tensor]:
        """`Pipeline.next_crop`: the crop, and whether it is needed."""
        had, size, moved = self._framed(used.size), self._framed(fitted.size), fitted.centre - used.centre
        down = fitted.down
        offset = concat([(moved * axis).sum(1) for axis in (fitted.right, down)], 1)
        free = (had * CONSTANTS.room(self.model.crop.scale) - fitted.size) / 2
        after, before = offset > free, offset + free < 0  # the sides where the points reached the edge
        if chin:
            large = size.take([1], 1) > CONSTANTS.least_chin_judged
            after = after.maximum((chin < CONSTANTS.unsure_chin) * large * [0, 1])
        u, v = ((after - before) * size * (CONSTANTS.growth / 2)).split(2, 1)
        grown = fitted.size + (after + before) * size * CONSTANTS.growth
        zoom = size / had
        fits = (
            (zoom.maximum(1 / zoom).max(1) < CONSTANTS.max_zoom)
            * (hypot(*moved.split(2, 1)) < size.take([0], 1) * CONSTANTS.max_shift)
            * ((fitted.right * used.right).sum(1) > math.cos(CONSTANTS.max_roll))
        )
        crop = Place(fitted.centre + fitted.right * u + down * v, grown, fitted.right)
        return crop, (after + before).max(1).minimum(1).maximum(1 - fits)


def times_i(pairs: Tensor, axes: int = 2) -> Tensor:
    """(N, 2) pairs, or (N, 2, K) with 3 `axes`, turned by a quarter: x + iy times i."""
    return pairs.take([1, 0], 1) * ([-1, 1] if axes == 2 else [[-1], [1]])
