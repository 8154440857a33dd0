"""The result of a prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sanlite.errors import InputError
from sanlite.schemes import Scheme, scheme_for


@dataclass(frozen=True, eq=False, repr=False)
class Faces:
    """The faces of one image, in its upright 0-based pixels.

    Indexing and iterating give `Faces` again, so `faces[0].points` is (1, K, 2); `faces.points[0]` is (K, 2).

    Attributes:
        points: (N, K, 2) float32, x then y. They may lie outside the image.
        scores: (N, K) in 0..1, lower where a point is likely off.
        boxes: (N, 4) x0, y0, x1, y1.
        confidence: (N,) in 0..1.
        ids: (N,) from a Tracker, else None.
        pupils: (N, 2, 2) the person's right, then left; None if the model has none.
        pupil_scores: (N, 2) as `scores`, and low where a pupil is hidden.
        readout: The name and digest of the model whose readout gives their gaze, depth and expressions.
    """

    points: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray
    confidence: np.ndarray
    ids: np.ndarray | None = None
    pupils: np.ndarray | None = None
    pupil_scores: np.ndarray | None = None
    readout: tuple[str, str] | None = None

    def __post_init__(self) -> None:
        shape = self.points.shape
        if len(shape) != 3 or shape[2] != 2:
            raise InputError(f"points has shape {shape}; expected (faces, landmarks, 2)")
        for name, array, expected in (
            ("scores", self.scores, shape[:2]),
            ("boxes", self.boxes, (shape[0], 4)),
            ("confidence", self.confidence, shape[:1]),
            ("ids", self.ids, shape[:1]),
        ):
            if array is not None and array.shape != expected:
                raise InputError(f"{name} has shape {array.shape}; expected {expected} for points of {shape}")

    @classmethod
    def empty(cls, landmarks: int) -> "Faces":
        """No face, with `points` of shape (0, landmarks, 2)."""
        return cls(
            np.empty((0, landmarks, 2), np.float32),
            np.empty((0, landmarks), np.float32),
            np.empty((0, 4), np.float32),
            np.empty(0, np.float32),
        )

    @property
    def scheme(self) -> Scheme:
        """What each point means."""
        return scheme_for(self.points.shape[1])

    def in_scheme(self, scheme: Scheme) -> "CustomFaces":
        """The same faces, of a scheme that their number of points does not tell."""
        if scheme.count != self.points.shape[1]:
            raise InputError(f"the scheme has {scheme.count} points, and the faces {self.points.shape[1]}")
        return CustomFaces(*self._parts(), custom=scheme)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> "Faces":
        """A copy of the faces that a number, slice, list of numbers or mask picks."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        parts: list[Any] = [part[rows] if isinstance(part, np.ndarray) else part for part in self._parts()]
        return Faces(*parts)

    def _parts(self) -> tuple[Any, ...]:
        optional = self.ids, self.pupils, self.pupil_scores, self.readout
        return self.points, self.scores, self.boxes, self.confidence, *optional

    def __iter__(self) -> Iterator["Faces"]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"Faces({len(self)} x {self.points.shape[1]} points)"


@dataclass(frozen=True, eq=False, repr=False)
class CustomFaces(Faces):
    """The faces of a model whose recipe described its own scheme."""

    custom: Scheme = field(kw_only=True)

    @property
    def scheme(self) -> Scheme:
        return self.custom

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> Faces:
        return super().__getitem__(index).in_scheme(self.custom)
