"""Tells a cut from a flash, a light or a pan, by a few thousand pixels that the backend samples.

A thumbnail of every frame shows whether the picture changed abruptly. Only then is each face compared with
how it looked a moment before, since a cut may keep the room and change only the person.
"""

from typing import NamedTuple

import cv2
import numpy as np

from sanlite.detector import Detector
from sanlite.geometry import CropRule, RotatedBox, apply
from sanlite.image import Frame

_COLUMNS, _ROWS = 24, 16  # of the thumbnail
_GRID = np.indices((_COLUMNS, _ROWS)).T  # each pixel's x and y
_HEAD = CropRule(48, 3.0, True)  # with its shoulders
_CELLS = 16  # to which that is averaged, so that a slight shift does no harm
_Y, _X = ((np.mgrid[:_CELLS, :_CELLS] + 0.5) / _CELLS - 0.5) * _HEAD.scale  # in face sizes
_PERSON = (np.hypot(_X / 0.6, (_Y + 0.15) / 0.85) < 1) | (np.maximum(abs(_X), 0.25) < 1.2 * (_Y - 0.2))

# A change is the mean squared difference of two thumbnails, in 8-bit levels.
_LEAST_CHANGE = 6**2
_ABRUPT = 2.5  # times the usual change
_ALWAYS_ABRUPT = 40**2  # so that a run of cuts never becomes usual

_SAME_PERSON = 0.72  # by `likeness`. Of pairs of validation faces, 99% have less.
_SAME_ROOM = 0.65
_NEW_LIGHT = 1.25  # the ratio of two frames' brightness
_PAN = 0.2  # of the face's size


class Look(NamedTuple):
    """A face at one moment."""

    head: np.ndarray
    thumbnail: np.ndarray  # of its frame
    face: RotatedBox


class Cuts:
    """Watches one video. Its other methods take the frame that `is_abrupt` saw last."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._levels = np.zeros(_ROWS * _COLUMNS * 3, np.float32)  # the last thumbnail's
        self._usual_change = 0.0

    def resize(self, height: int, width: int) -> None:
        across, down = width / _COLUMNS, height / _ROWS
        self._affine = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2]], np.float32)

    def is_abrupt(self, frame: Frame) -> bool:
        """Whether this frame differs from the last far more than frames have lately."""
        self._thumbnail = self._sample(frame, self._affine, _COLUMNS, _ROWS)
        moves, self._levels = self._levels, self._thumbnail.ravel().astype(np.float32)
        moves -= self._levels  # cv2.norm takes twice as long
        change, usual = float(moves.dot(moves)) / len(moves), self._usual_change
        limit = _ABRUPT * usual + _LEAST_CHANGE
        self._usual_change += 0.3 * (min(change, limit) - usual)
        return change > limit or change > _ALWAYS_ABRUPT

    def look(self, frame: Frame, face: RotatedBox) -> Look:
        head = self._sample(frame, _HEAD.affines([face])[0], _HEAD.size, _HEAD.size)
        return Look(head, self._thumbnail, face)

    def is_same(self, frame: Frame, face: RotatedBox, old: Look) -> bool:
        """Whether `face` looks as `old` did, or else the room shows that a light or a pan has changed it."""
        # Blur misleads the size, and shoulders do not roll with a head, so the old framing is tried too.
        for box in face, old.face._replace(x=face.x, y=face.y):
            if likeness(_cells(old.head), _cells(self.look(frame, box).head), _PERSON) > _SAME_PERSON:
                return True
        darker, brighter = sorted([old.thumbnail.mean(), self._thumbnail.mean()])
        if brighter > _NEW_LIGHT * darker and self._room(old, self._thumbnail) > _SAME_ROOM:
            return True
        return self.has_panned(frame, face, old)

    def has_panned(self, frame: Frame, face: RotatedBox, old: Look) -> bool:
        """Whether the room has moved just as far as from `old` to `face`."""
        affine, move = self._affine.copy(), np.subtract(face[:2], old.face[:2])
        if np.hypot(*move) < _PAN * face.width:
            return False
        affine[:, 2] += move
        moved = self._room(old, self._sample(frame, affine, _COLUMNS, _ROWS))
        return moved > _SAME_ROOM and moved > self._room(old, self._thumbnail)

    def _sample(self, frame: Frame, affine: np.ndarray, *size: int) -> np.ndarray:
        return self._detector.pipeline.live_backend().thumbnail(frame, affine, *size)

    def _room(self, old: Look, thumbnail: np.ndarray) -> float:
        """The likeness of two thumbnails, away from the head."""
        across, down = apply(self._affine, _GRID).transpose(2, 0, 1)
        away = np.hypot(across - old.face.x, down - old.face.y)
        least = min(_HEAD.scale / 2 * old.face.height, np.median(away))  # a few cells would agree by chance
        return likeness(old.thumbnail, thumbnail, away > least)


def _cells(head: np.ndarray) -> np.ndarray:
    """Black wherever a part of a cell is outside the frame."""
    whole = head.max(2).reshape(_CELLS, -1, _CELLS, _HEAD.size // _CELLS).min((1, 3)) > 0
    cells: np.ndarray = cv2.resize(head, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA) * whole[..., None]
    return cells


def likeness(a: np.ndarray, b: np.ndarray, where: np.ndarray) -> float:
    """The mean correlation of two small pictures in windows of 5x5, from -1 to 1.

    Light changes that little. Windows count by their contrast, so one that a flash has burnt out has no say.
    Nor has black, which is what lies outside a frame.
    """
    weight = np.dstack([where & a.any(2) & b.any(2)] * 3).astype(np.float64)
    a, b, total = a * weight, b * weight, cv2.blur(weight, (5, 5)) + 1e-9
    mean_a, mean_b, aa, bb, ab = (cv2.blur(one, (5, 5)) / total for one in (a, b, a * a, b * b, a * b))
    spread = np.sqrt(np.abs((aa - mean_a**2) * (bb - mean_b**2))) + 0.1
    correlation, say = (ab - mean_a * mean_b) / spread, weight * np.sqrt(spread)
    return float((say * correlation).sum() / (say.sum() + 1e-9))
