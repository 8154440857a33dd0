"""What the landmark network has made of a call's candidates, over one pass or two."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sanlite.backends.base import Located
from sanlite.faces import Faces
from sanlite.pipeline.finding import Candidate
from sanlite.pipeline.placing import Placer, blend
from sanlite.pipeline.rejection import Judge


class Choice(NamedTuple):
    """One image's rows, in the order of its result."""

    rows: Sequence[int]
    given: bool  # whether their boxes are the caller's
    confidence: Sequence[float] = ()


class Sightings:
    """A row for each candidate of every image. Without a `placer`, the points say nothing of the boxes."""

    def __init__(self, candidates: list[Candidate], first: Located, placer: Placer | None) -> None:
        self._candidates, self._placer = candidates, placer
        self._points, self._scores, self._logits = first.points, first.scores, first.face_logit.tolist()
        self._used = [candidate.placement for candidate in candidates]
        self.fitted = placer.fit(self._used, first.points) if placer else self._used

    def judged(self, choice: Choice, judge: Judge, doubt: float = 0.0) -> Choice:
        rows = choice.rows
        kept, confidence = judge.choose(
            [self._candidates[row] for row in rows],
            choice.given,
            [self._logits[row] for row in rows],
            [self.fitted[row] for row in rows],
            doubt,
        )
        return Choice([rows[index] for index in kept], choice.given, confidence)

    def poor(self, choices: Sequence[Choice]) -> list[int]:
        """The chosen rows whose crop was far enough from the face to be worth another pass."""
        if not self._placer:
            return []
        is_poor = self._placer.is_poor
        return [
            row for choice in choices for row in choice.rows if is_poor(self._used[row], self.fitted[row])
        ]

    def merge(self, rows: list[int], second: Located) -> None:
        """Take in a second pass over the `poor` rows."""
        assert self._placer
        blend(self._points, self._scores, rows, second)
        fitted = self._placer.fit([self._used[row] for row in rows], self._points[rows])
        for row, logit, placement in zip(rows, second.face_logit.tolist(), fitted, strict=True):
            self._logits[row], self.fitted[row] = (self._logits[row] + logit) / 2, placement

    def faces(self, choice: Choice, max_faces: int | None, landmarks: list[int] | None) -> Faces:
        most = None if choice.given else max_faces
        rows = choice.rows[:most]
        boxes: list[Sequence[float]] = [self._candidates[row].box for row in rows]
        if self._placer and not choice.given:
            boxes = [
                self._placer.face_box(box, self.fitted[row]) for box, row in zip(boxes, rows, strict=True)
            ]
        points, scores = self._points.take(rows, 0), self._scores.take(rows, 0)
        if landmarks:
            points, scores = points.take(landmarks, 1), scores.take(landmarks, 1)
        return Faces(
            points,
            scores,
            np.array(boxes, np.float32) if rows else np.empty((0, 4), np.float32),
            np.array(choice.confidence[:most], np.float32),
        )
