"""Whole graphs: `pipeline`, from an image to its faces, and `follow`, from an image and the last points.

Each face is a row of every tensor, and `kept` is 1 for those still in the running. There is always a row,
since not every runtime takes an empty batch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sanlite.analysis.expressions import PUPIL_SHOWS
from sanlite.analysis.measures import eye_openings
from sanlite.analysis.readings import MIN_SCORE
from sanlite.analysis.readout import GAZE, Readout, read_readout
from sanlite.errors import InputError
from sanlite.export.graphs import variant
from sanlite.export.graphs.edit import Graph, describe
from sanlite.export.graphs.tensor import Tensor, concat, hypot
from sanlite.model.bundle import READOUT, Bundle
from sanlite.pipeline.constants import CONSTANTS
from sanlite.pipeline.onnx.finding import Candidates, find, masked, suppress
from sanlite.pipeline.onnx.locating import Locator, Place, Seen, times_i
from sanlite.pipeline.onnx.sampling import Image
from sanlite.schemes import Scheme

PARTS = ("pipeline", "follow")
MOST_FACES = 256  # bounds the memory that a crowd takes
LONGEST_FRAME = 8192
FIXED_FACES = 4  # of a fixed frame, unless told
SPARE_CANDIDATES = 2  # beyond `max_faces`, to take the place of those that are rejected
_FOLLOWED = 0.7  # the least probability of a followed face, as in the Tracker
_FOLLOWED_SCORE = 0.5  # or the least mean score, for a network with no face head
_UPRIGHT = math.radians(10)  # a followed face that rolls less gets an upright crop, which is far quicker


@dataclass(frozen=True)
class GraphSpec:
    """What PARTS take and give. With `frame`, a width and height, every shape is fixed."""

    bundle: Bundle
    finder: Bundle
    frame: tuple[int, int] | None = None
    max_faces: int | None = None
    channels: str | None = None  # "bgr" unless "nv12"
    extras: Sequence[str] = ()

    def __post_init__(self) -> None:
        name, model, frame = self.bundle.name, self.bundle.landmarks, self.frame
        if model.decode is None:
            raise InputError(f"{name} cannot be one graph; leave out --frame and the options of its pipeline")
        if frame and not all(1 <= side <= LONGEST_FRAME for side in frame):
            raise InputError(f"--frame is {frame[0]}x{frame[1]}; expected sides from 1 to {LONGEST_FRAME}")
        if not 1 <= self.most <= MOST_FACES:
            raise InputError(f"--max-faces is {self.max_faces}; expected 1 to {MOST_FACES}")
        if self.channels == "nv12" and (not frame or frame[0] % 2 or frame[1] % 2):
            raise InputError("--channels nv12 needs a --frame with even sides, such as 1280x720")
        if (asked := {"pupils", "gaze"} & {*self.extras}) and not model.has_pupils:
            raise InputError(f"{name} gives no {min(asked)}, since it has no pupils")
        if (asked := {*self.extras} - {"pupils"}) and not self.bundle.has(READOUT):
            raise InputError(f"{name} gives no {min(asked)}, since it has no readout")

    @property
    def most(self) -> int:
        return self.max_faces or (FIXED_FACES if self.frame else MOST_FACES)

    @property
    def expressions(self) -> tuple[str, ...]:
        """The names of that output's columns."""
        return read_readout(self.bundle).names if "expressions" in self.extras else ()

    def inputs(self, part: str) -> dict[str, list[Any]]:
        """The shape of each."""
        width, height = self.frame or ("width", "height")
        image = [int(height) * 3 // 2, width] if self.channels == "nv12" else [height, width, 3]
        previous = [self.most if self.frame else "followed", self.bundle.landmarks.scheme.count, 2]
        return {"image": image, "previous": previous} if part == "follow" else {"image": image}

    def outputs(self) -> dict[str, list[Any]]:
        """The shape of each, in an order that programs rely on."""
        rows, count = self.most if self.frame else "faces", self.bundle.landmarks.scheme.count
        usual = {
            "points": [rows, count, 2],
            "scores": [rows, count],
            "boxes": [rows, 4],
            "confidence": [rows],
        }
        extras = {"pupils": [2, 2], "pupil_scores": [2], "gaze": [2], "depth": [count]}
        extras["expressions"] = [len(self.expressions)]
        asked = {*self.extras, "pupil_scores"} if "pupils" in self.extras else self.extras
        counted = usual | {"count": [1]} if self.frame else usual
        return counted | {name: [rows, *axes] for name, axes in extras.items() if name in asked}

    def write(self, part: str, precision: str, target: str = "onnxruntime") -> bytes:
        types = {"image": np.uint8, "count": np.int32}
        inputs, outputs = (
            [describe(name, types.get(name, np.float32), shape) for name, shape in shapes.items()]
            for shapes in (self.inputs(part), self.outputs())
        )
        graph = Graph(inputs, outputs)
        # The networks begin with a cast, so floats serve, except where integer layers read the pixels.
        pixel_type = np.uint8 if precision == "int8" and target != "tensorrt" else np.float32
        image = Image(Tensor(graph, "image"), self.frame, self.channels, pixel_type)
        locator = Locator(image, self.bundle, Graph.read(variant(self.bundle, precision, target=target)))
        if part == "follow":
            results = self._follow(locator, Tensor(graph, "previous"))
        else:
            results = self._pipeline(locator, Graph.read(variant(self.finder, precision, target=target)))
        for output in outputs:
            graph.add("Identity", [results[output.name].name], output=output.name)
        return graph.serialise()

    def _pipeline(self, locator: Locator, network: Graph) -> dict[str, Tensor]:
        finder, count = self.finder.finder, locator.model.outputs
        weight, threshold = locator.model.rejection or (0.0, finder.threshold)
        least = 0 if weight else threshold  # with no face head, nothing could save a weaker one later
        found = find(locator.image, network, finder.candidate_threshold, least, self.most + SPARE_CANDIDATES)

        def rank(seen: Seen, kept: Tensor, margin: float) -> tuple[Tensor, Tensor]:
            logit = found.logit * (1 - weight) + seen.face_logit * weight
            kept *= 1 - ((logit + margin).op("Sigmoid") < threshold)
            return logit, _one_for_each_face(seen, logit, found.order, kept)

        width, height = found.size.split(2, 1)
        side = finder.landmark_scale * CONSTANTS.guess_zoom * (width * height).op("Sqrt")
        drop = finder.landmark_shift + CONSTANTS.guess_drop
        first = Place(found.centre + height * [0, drop], side * [1, 1], side * 0 + [1, 0])
        if self.frame:
            seen = locator.first_pass(first)
        else:
            nothing = [*(np.zeros(shape) for shape in ((1, 2, count), (1, count), (1, 1))), *first]
            seen = Seen(*found.kept.max(0, 0).choose(lambda: locator.first_pass(first), nothing))
        _, kept = rank(seen, found.kept, CONSTANTS.second_pass_margin)
        seen = locator.crop_again(first, first, seen, kept, CONSTANTS.max_passes - 1, seen.scores)
        logit, kept = rank(seen, kept, 0)

        boxes = concat([found.centre - found.size / 2, found.centre + found.size / 2], 1)
        if len(locator.jaw) > 1:
            boxes += (_face_boxes(seen.fitted) - boxes) * CONSTANTS.landmarks_share
        return self._results(seen, boxes, _sigmoid(logit), kept, logit)

    def _follow(self, locator: Locator, previous: Tensor) -> dict[str, Tensor]:
        if not self.frame:
            missing = (1 - previous.op("Shape").take([0]).cast(np.float32)).maximum(0)
            previous = previous.op("Pad", previous.ints([0, 0, 0, missing, 0, 0]))
        previous = previous.where(abs(previous) < 1e6, 0)  # NaN must not become a pixel's address
        centre, size, right = locator.fit(previous.transpose(0, 2, 1), 0)
        kept = size.min(1) > 0  # a row of zeros holds no face
        upright = right.take([0], 1) > math.cos(_UPRIGHT)
        first = Place(centre, size.maximum(1) * CONSTANTS.guess_zoom, right.where(1 - upright, [1, 0]))
        # With fixed shapes every frame pays for each pass, and the next frame can finish the work.
        passes = 1 if self.frame else CONSTANTS.max_passes - 1
        seen = locator.crop_again(first, first, locator.first_pass(first), kept, passes)

        confidence, least = _sigmoid(seen.face_logit), _FOLLOWED
        if not locator.model.rejection:
            confidence, least = seen.scores.op("ReduceMean", axes=[1]), _FOLLOWED_SCORE
        order = kept.op("CumSum", kept.ints(0))
        kept = _one_for_each_face(seen, confidence, order, kept * (confidence > least))
        if len(locator.jaw) > 1:
            boxes = _face_boxes(seen.fitted)
        else:
            boxes = concat([seen.points.min(2, 0), seen.points.max(2, 0)], 1)
        return self._results(seen, boxes, confidence, kept, 0 - order)

    def _results(
        self, seen: Seen, boxes: Tensor, confidence: Tensor, kept: Tensor, rank: Tensor
    ) -> dict[str, Tensor]:
        """The kept rows, the highest `rank` first. With fixed shapes, rows of zeros follow them."""
        points, own = seen.points.transpose(0, 2, 1), np.arange(self.bundle.landmarks.scheme.count)
        results = {"points": points.take(own, 1), "scores": seen.scores.take(own, 1), "boxes": boxes}
        results["confidence"] = confidence.reshape(-1)
        pupils = [len(own), len(own) + 1]
        results |= {"pupils": points.take(pupils, 1), "pupil_scores": seen.scores.take(pupils, 1)}
        if {*self.extras} - {"pupils"}:
            results |= _read_out(read_readout(self.bundle), seen.points)
        if "gaze" in self.extras:
            shown = pupils_shown(self.bundle.landmarks.scheme, seen.points, results["pupil_scores"])
            results["gaze"] = results["gaze"].where(shown.max(1), np.nan)

        count, shapes = kept.sum(0, 0).minimum(self.most), self.outputs()
        rows = masked(rank, kept).top(self.most if self.frame else count.maximum(1))
        if self.frame:
            for name in filter(results.__contains__, shapes):
                results[name] = results[name].where(kept.reshape(-1, *[1] * len(shapes[name][1:])), 0)
        else:
            rows = rows.op("Slice", rows.ints([0]), rows.ints(count))
        return {name: one.take(rows) for name, one in results.items()} | {"count": count.cast(np.int32)}


def _sigmoid(logit: Tensor) -> Tensor:
    """ONNX Runtime's own wavers near 1, so that sure faces would seem out of order."""
    return 1 / (1 + (0 - logit).op("Exp"))


def _one_for_each_face(seen: Seen, logit: Tensor, order: Tensor, kept: Tensor) -> Tensor:
    return suppress(Candidates(seen.centre, seen.size.sum(1) * [0.5, 0.5], logit, order, kept))


def _face_boxes(fitted: Place) -> Tensor:
    """The landmarks' part of `face_box`."""
    (width, height), down = fitted.size.split(2, 1), fitted.down
    centre = fitted.centre - down * height * (CONSTANTS.forehead / 2)
    half = hypot(fitted.right * width, down * height * (1 + CONSTANTS.forehead)) / 2
    return concat([centre - half, centre + half], 1)


def pupils_shown(scheme: Scheme, points: Tensor, pupil_scores: Tensor) -> Tensor:
    """(N, 2), for (N, 2, K) points. The lids are measured as in the picture, since the graph fits no head."""
    first, second = np.transpose(eye_openings(scheme))  # each is (the corners and then each gap, 2 eyes)
    spans = points.take(second, 2) - points.take(first, 2)
    across, gap = spans.take(0, 2), spans.take(np.arange(1, len(first)), 2).sum(2, 0) / (len(first) - 1)
    is_open = (gap * times_i(across, 3)).sum(1, 0) > (across * across).sum(1, 0) * PUPIL_SHOWS
    return is_open * (1 - (pupil_scores < MIN_SCORE))


def _read_out(readout: Readout, points: Tensor) -> dict[str, Tensor]:
    """`Readout.__call__`, for (N, 2, K) points."""
    centred = points - points.op("ReduceMean", axes=[2])
    turn = (centred * readout.template.real + times_i(centred, 3) * readout.template.imag).sum(2)
    size = hypot(*turn.split(2, 1)).maximum(1e-9)
    cos, sin = (turn / size).split(2, 1)
    values = ((centred * cos - times_i(centred, 3) * sin) / size).transpose(0, 2, 1).reshape(0, -1)
    for layer, (weights, bias) in enumerate(zip(readout.weights, readout.biases, strict=True)):
        values = (values.op("Relu") if layer else values) @ weights + bias
    columns = np.arange(len(readout.biases[-1]))
    gaze = values.take(columns[GAZE, None], 1)
    return {
        "gaze": (gaze * cos - times_i(gaze, 3) * sin).reshape(-1, 2),
        "depth": values.take(columns[readout.depth], 1) * size.reshape(-1, 1),
        "expressions": values.take(columns[readout.depth.stop :], 1).clip(0, 1),
    }
