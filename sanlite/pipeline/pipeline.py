"""Frames to Faces, from top to bottom: find, crop, locate, crop again until the face fits, score.

The work for each face is done in plain floats, since one numpy call costs as much as fifty float operations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from sanlite.backends.base import Backend, Located
from sanlite.errors import SanliteError
from sanlite.faces import Faces
from sanlite.geometry import Box, RotatedBox, ShapeModel, non_max_suppression, rotated_boxes
from sanlite.image import Frame
from sanlite.model.description import FinderModel, LandmarkModel
from sanlite.pipeline.constants import CONSTANTS
from sanlite.pipeline.views import Plan, plan_views, plan_windows
from sanlite.schemes import CUSTOM

Part = tuple[int, int, int, int]  # of a frame: x0, y0, x1, y1

_LOGIT = attrgetter("logit")
_NO_ROWS = np.empty(0)


class Candidate(NamedTuple):
    """A place that may hold a face."""

    logit: float  # the finder's
    box: Box  # the finder's or the caller's
    placement: RotatedBox  # where the landmarks are likely to be


class FrameCandidates(NamedTuple):
    """One frame and its candidates."""

    frame: Frame
    candidates: list[Candidate]
    given: bool  # whether the caller gave them, so that each is a face and their order stands


@dataclass(slots=True, eq=False)
class Detection:
    """A candidate that the landmark network has seen."""

    frame: Frame
    candidate: Candidate
    row: int  # of its points and scores
    face_logit: float  # the landmark network's
    fitted: RotatedBox  # round its points
    next_crop: RotatedBox | None  # while another pass is due
    passes: int = 1
    logit: float = 0.0  # of both networks together
    confidence: float = 1.0


@dataclass(eq=False)
class Pipeline:
    """Its inputs are already checked. It keeps nothing between calls, so threads can share it."""

    backend: Backend
    model: LandmarkModel
    finder: FinderModel
    shape: ShapeModel | None = None
    min_face: float | None = None
    max_faces: int | None = None
    any_rotation: bool = False
    min_confidence: float | None = None
    closed: bool = False
    readout: tuple[str, str] | None = None  # the bundle's, which each result names

    def __post_init__(self) -> None:
        scheme, rejection = self.model.scheme, self.model.rejection
        self._weight, self._threshold = rejection or (0.0, self.finder.threshold)
        # Each candidate costs a landmark pass, so faint ones are tried only for a caller who wants them.
        floor = self.finder.candidate_threshold
        if self.min_face is not None:
            floor = min(floor, CONSTANTS.small_face_threshold)
        if self.min_confidence is not None:
            floor = min(floor, max(self.min_confidence, CONSTANTS.lowest_threshold))
            self._threshold = self.min_confidence
        self._floor = math.log(floor / (1 - floor))
        self._eyes_and_chin = np.array(scheme.eyes_and_chin) if scheme.eyes_and_chin else None
        self._room = CONSTANTS.room(self.model.crop.scale)
        self._has_outline = len(scheme.regions.get("jaw", ())) > 1  # a chin alone gives no width

    def live_backend(self) -> Backend:
        if self.closed:
            raise SanliteError("this Detector is closed; make a new one")
        return self.backend

    def close(self) -> None:
        self.closed = True
        self.shape = None
        self.backend.close()

    def find(self, frame: Frame, min_face: float | None = None, part: Part | None = None) -> list[Candidate]:
        """The finder's candidates. A face comes once for each quarter turn that shows it.

        `min_face` sets the scale of this one search, and `part` limits it.
        """
        x0, y0, x1, y1 = part or (0, 0, frame.shape[1], frame.shape[0])
        plan = plan_views(y1 - y0, x1 - x0, min_face or self.min_face, self.any_rotation)
        found: list[Candidate] = []
        finest, glances = plan[0][0], self.backend.sparse and self.min_face is None and not self.any_rotation
        untiled = math.isinf(plan[1][0].largest_area)
        if glances and max(finest.width, finest.height) >= CONSTANTS.least_glanced_side and untiled:
            found, doubts = self._glance(frame, x0, y0, x1, y1)
            plan = plan_windows(finest, doubts)
        found += self._search(frame, plan, self._floor, x0, y0)
        if not self._weight:  # with no face head, nothing could save the others later
            found = [one for one in found if sigmoid(one.logit) >= self._threshold]
        if len(found) < 2:
            return found
        found.sort(key=lambda one: (one.placement.roll, -one.logit))
        candidates = []
        for _, turn in groupby(found, lambda one: one.placement.roll):
            same = list(turn)
            candidates += non_max_suppression(same, [one.box for one in same], CONSTANTS.max_overlap)
        return candidates

    def _glance(
        self, frame: Frame, x0: int, y0: int, x1: int, y1: int
    ) -> tuple[list[Candidate], list[tuple[float, float]]]:
        """The candidates that a coarse view settles, and where in the part to look closer, best first."""
        step, found, doubts = max(y1 - y0, x1 - x0) / CONSTANTS.view_side, [], []
        plan = plan_views(y1 - y0, x1 - x0, CONSTANTS.smallest_face * step, False)
        for one in self._search(frame, plan, self._floor - CONSTANTS.glance_margin, x0, y0):
            left, top, right, bottom = one.box
            if not CONSTANTS.is_settled(one.logit, math.sqrt((right - left) * (bottom - top)) / step):
                doubts.append((one.logit, (left + right) / 2 - x0, (top + bottom) / 2 - y0))
            elif one.logit > self._floor:
                found.append(one)
        return found, [doubt[1:] for doubt in sorted(doubts, reverse=True)]

    def _search(self, frame: Frame, plan: Plan, floor: float, x0: int, y0: int) -> list[Candidate]:
        """Every peak above `floor`, in views that were planned for the part of the frame from (x0, y0)."""
        views, tiles = plan
        if x0 or y0:
            corner = np.array([[0, 0, x0], [0, 0, y0]], np.float32)
            views = tuple(view._replace(affine=view.affine + corner) for view in views)
        shift = self.finder.landmark_shift + CONSTANTS.guess_drop
        scale = self.finder.landmark_scale * CONSTANTS.guess_zoom
        try:
            seen = self.live_backend().peaks(frame, views, floor)
        except Exception:
            self.live_backend()  # names the cause, if another thread closed it meanwhile
            raise
        found = []
        for peaks, tile in zip(seen, tiles, strict=True):
            quarters, (a, b, left, c, d, top), columns, rows, largest_area = tile
            for column, row, logit, u, v, width, height in peaks:
                if column not in columns or row not in rows or width * height > largest_area:
                    continue
                x, y = a * u + b * v + left + x0, c * u + d * v + top + y0
                half_x, half_y = abs(a * width + b * height) / 2, abs(c * width + d * height) / 2
                side, down = scale * 2 * math.sqrt(half_x * half_y), shift * height
                placement = RotatedBox(x + b * down, y + d * down, side, side, quarters * math.pi / 2)
                found.append(Candidate(logit, (x - half_x, y - half_y, x + half_x, y + half_y), placement))
        return found

    def run(self, images: Sequence[FrameCandidates], landmarks: list[int] | None = None) -> list[Faces]:
        """The faces of each image, with all their points or only `landmarks`."""
        points, scores, found = self.detect(images, landmarks)
        results = []
        for index, faces in enumerate(found):
            if not faces:
                none = Faces.empty(len(landmarks) if landmarks else self.model.outputs)
                results.append(
                    none if landmarks else self.faces(none.points, none.scores, none.boxes, none.confidence)
                )
                continue
            keep_boxes = images[index].given or self.backend.one_pass or not self._has_outline
            boxes = [
                one.candidate.box if keep_boxes else face_box(one.candidate.box, one.fitted) for one in faces
            ]
            rows, confidence = np.array([one.row for one in faces]), [one.confidence for one in faces]
            arrays = np.array(boxes, np.float32), np.array(confidence, np.float32)
            results.append(
                (Faces if landmarks else self.faces)(points.take(rows, 0), scores.take(rows, 0), *arrays)
            )
        return results

    def faces(
        self,
        points: np.ndarray,
        scores: np.ndarray,
        boxes: np.ndarray,
        confidence: np.ndarray,
        ids: np.ndarray | None = None,
    ) -> Faces:
        """A result from all the points and scores that the network gives, which may end with the pupils."""
        scheme = self.model.scheme
        if self.model.has_pupils:
            own, pupils = (points[:, :-2].copy(), scores[:, :-2].copy()), (points[:, -2:], scores[:, -2:])
            faces = Faces(*own, boxes, confidence, ids, *pupils, self.readout)
        else:
            faces = Faces(points, scores, boxes, confidence, ids, None, None, self.readout)
        return faces.in_scheme(scheme) if scheme.name == CUSTOM else faces

    def detect(
        self, images: Sequence[FrameCandidates], landmarks: list[int] | None = None
    ) -> tuple[np.ndarray, np.ndarray, list[list[Detection]]]:
        """Points and scores with a row for every candidate, and for each image those that are faces."""
        frames, placements = [], []
        for frame, candidates, _ in images:
            for candidate in candidates:
                frames.append(frame)
                placements.append(candidate.placement)
        if not frames:
            self.live_backend()
            return _NO_ROWS, _NO_ROWS, [[]] * len(images)

        # Crop and locate: the candidates of all images in one batch.
        one_pass, affines = self.backend.one_pass, self.model.crop.affines(placements)
        points, scores, face_logits = self.locate(frames, affines, landmarks if one_pass else None)
        fitted = placements if one_pass else self.fit(placements, points)
        logits, row, ranked, found = face_logits.tolist(), 0, [], []
        chins = [] if one_pass else self._chin_scores(scores)
        for frame, candidates, given in images:
            seen = []
            for candidate in candidates:
                better = None if one_pass else self.next_crop(candidate.placement, fitted[row], chins[row])
                seen.append(Detection(frame, candidate, row, logits[row], fitted[row], better))
                row += 1
            ranked.append(self._rank(seen, given, first_pass=True))
            found.append(ranked[-1][: None if given else self.max_faces])

        # More passes, for the best `max_faces`. A face that they reject gives its place to the next.
        while again := [face for faces in found for face in faces if face.next_crop]:
            changed = [index for index, faces in enumerate(found) if any(face.next_crop for face in faces)]
            self._crop_again(again, points, scores)
            for index in changed:
                given = images[index].given
                found[index] = self._rank(ranked[index], given, False)[: None if given else self.max_faces]

        if landmarks and not one_pass:
            points, scores = points.take(landmarks, 1), scores.take(landmarks, 1)
        return points, scores, found

    def locate(self, frames: list[Frame], affines: np.ndarray, landmarks: list[int] | None = None) -> Located:
        """One pass of the landmark network and the shape model, over (N, 2, 3) crops."""
        shape = self.shape  # read first, since `close` in another thread would clear it
        try:
            located = self.live_backend().locate(frames, affines, landmarks)
        except Exception:
            self.live_backend()  # as in `_search`
            raise
        if shape is None:
            return located
        return Located(shape(located.points), located.scores, located.face_logit)

    def fit(self, placements: Sequence[RotatedBox], points: np.ndarray) -> list[RotatedBox]:
        """Where faces really are, by the (N, K, 2) points that were found at `placements`."""
        if self._eyes_and_chin is None:
            rolls = [placement.roll for placement in placements]
        else:
            # The line between the eyes gives the roll, but it is short in a profile. So the line from between
            # the eyes to the chin is turned by 90 degrees, to point the same way, and added to it.
            rolls = []
            for (x0, y0), (x1, y1), (chin_x, chin_y) in points.take(self._eyes_and_chin, 1).tolist():
                down_x, down_y = chin_x - (x0 + x1) / 2, chin_y - (y0 + y1) / 2
                rolls.append(math.atan2(y1 - y0 - down_x, x1 - x0 + down_y))
        fitted, least = rotated_boxes(points, rolls), CONSTANTS.least_fit
        for row, (_, _, width, height, _) in enumerate(placements):
            box = fitted[row]
            if box.width < least * width or box.height < least * height:
                width, height = max(box.width, least * width), max(box.height, least * height)
                fitted[row] = box._replace(width=width, height=height)
        return fitted

    def _chin_scores(self, scores: np.ndarray) -> list[float]:
        """The score of each face's chin. It is 1 for an unclear face, where it is no sign of a poor crop."""
        if self._eyes_and_chin is None:
            return [1.0] * len(scores)
        chin, clear = self._eyes_and_chin.item(2), CONSTANTS.clear_face * scores.shape[1]
        return [row[chin] if sum(row) > clear else 1.0 for row in scores.tolist()]

    def next_crop(self, used: RotatedBox, fitted: RotatedBox, chin: float = 1.0) -> RotatedBox | None:
        """Where to crop again, if the face did not fit the crop at `used`. `chin` is that point's score."""
        x, y, width, height, roll = used
        true_x, true_y, true_width, true_height, true_roll = fitted
        across, down = true_width, true_height
        if self.model.crop.square:
            width = height = width if width > height else height
            across = down = across if across > down else down
        cos, sin, dx, dy = math.cos(true_roll), math.sin(true_roll), true_x - x, true_y - y
        u, v = cos * dx + sin * dy, cos * dy - sin * dx
        free_u, free_v = (self._room * width - true_width) / 2, (self._room * height - true_height) / 2
        below = v > free_v or (chin < CONSTANTS.unsure_chin and down > CONSTANTS.least_chin_judged)
        if below or -v > free_v or abs(u) > free_u:
            # Points pile up at a crop's edge and hide how far the face goes on, so that side gets more room.
            right, left, above = u > free_u, -u > free_u, -v > free_v
            more_u, more_v = CONSTANTS.growth * across, CONSTANTS.growth * down
            u, v = (right - left) * more_u / 2, (below - above) * more_v / 2
            size = true_width + (right + left) * more_u, true_height + (below + above) * more_v
            return RotatedBox(true_x + cos * u - sin * v, true_y + sin * u + cos * v, *size, true_roll)
        zoom = CONSTANTS.max_zoom
        fits = (
            1 / zoom < across / width < zoom
            and 1 / zoom < down / height < zoom
            and math.hypot(dx, dy) < CONSTANTS.max_shift * across
            and abs(math.remainder(true_roll - roll, math.tau)) < CONSTANTS.max_roll
        )
        return None if fits else fitted

    def _crop_again(self, faces: list[Detection], points: np.ndarray, scores: np.ndarray) -> None:
        """One more pass for each face, which is blended into its points."""
        crops = [face.next_crop for face in faces if face.next_crop]
        second = self.locate([face.frame for face in faces], self.model.crop.affines(crops))
        # The mean of the two passes beats either, unless one went astray, which its scores show.
        rows = np.array([face.row for face in faces])
        first_points, first_scores = points.take(rows, 0), scores.take(rows, 0)
        gain = second.scores - first_scores
        sharpness = CONSTANTS.blend_sharpness / gain.shape[1]
        share = np.array([[sigmoid(sharpness * total)] for total in gain.sum(1).tolist()], np.float32)
        scores[rows] = first_scores + share * gain
        points[rows] = blended = first_points + share[..., None] * (second.points - first_points)
        fitted = self.fit([face.candidate.placement for face in faces], blended)
        logits, chins = second.face_logit.tolist(), self._chin_scores(second.scores)
        for face, logit, crop, box, chin in zip(faces, logits, crops, fitted, chins, strict=True):
            face.face_logit, face.fitted, face.passes = (face.face_logit + logit) / 2, box, face.passes + 1
            face.next_crop = self.next_crop(crop, box, chin) if face.passes < CONSTANTS.max_passes else None

    def _rank(self, seen: list[Detection], given: bool, first_pass: bool) -> list[Detection]:
        """Score detections. All that a caller gave stay; else each face stays once, the best first.

        One that falls a little short of the threshold stays while another pass is due.
        """
        weight, threshold = self._weight, self._threshold
        if given:
            for face in seen:
                face.confidence = sigmoid(face.face_logit) if weight else 1.0
            return seen
        kept = []
        for face in seen:
            face.logit = logit = (1 - weight) * face.candidate.logit + weight * face.face_logit
            face.confidence = sigmoid(logit)
            if sigmoid(logit + CONSTANTS.second_pass_margin) >= threshold:
                kept.append(face)
        if len(kept) > 1:
            kept.sort(key=_LOGIT, reverse=True)
            # Seen at a wrong turn, a face keeps its box but not its points. Within a turn, `find` did this.
            if first_pass and self.any_rotation:
                kept = non_max_suppression(kept, [one.candidate.box for one in kept], CONSTANTS.max_overlap)
            # Two boxes can also lead to the same points.
            kept = non_max_suppression(kept, [one.fitted.square() for one in kept], CONSTANTS.max_overlap)
        return [face for face in kept if face.next_crop or face.confidence >= threshold]


def face_box(found: Box, fitted: RotatedBox) -> Box:
    """The finder's box, corrected by the landmarks, which come from a far closer look at the face."""
    x, y, width, height, roll = fitted
    cos, sin, forehead = math.cos(roll), math.sin(roll), CONSTANTS.forehead * height
    x, y, height = x + sin * forehead / 2, y - cos * forehead / 2, height + forehead
    # A face is nearer an ellipse than a rectangle, so its box grows less as it rolls.
    across, down = math.hypot(cos * width, sin * height) / 2, math.hypot(sin * width, cos * height) / 2
    (x0, y0, x1, y1), share = found, CONSTANTS.landmarks_share
    x0, x1 = x0 + share * (x - across - x0), x1 + share * (x + across - x1)
    return x0, y0 + share * (y - down - y0), x1, y1 + share * (y + down - y1)


def sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)  # the usual form overflows
