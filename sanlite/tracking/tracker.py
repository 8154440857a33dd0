"""Faces through video: each is followed from its last points, and the finder runs only now and then."""

import math
import sys
from numbers import Real
from typing import Any

import numpy as np

from sanlite.detector import Detector
from sanlite.errors import InputError
from sanlite.faces import Faces
from sanlite.geometry import RotatedBox
from sanlite.image import Frame, load_image
from sanlite.pipeline.pipeline import Candidate, FrameCandidates, sigmoid
from sanlite.schemes import CUSTOM
from sanlite.tracking.tracks import Track, distance, same_faces, within_reach

_USUAL_STEP = 1 / 30
_RETRY = 0.1  # seconds between finder runs while a face is missing

# A followed face is given more trust than a new one, or a passing hand would end its track.
_KEEP = 0.2  # the landmark network's face probability, below which a track ends at once
_SURE = 0.99  # from here a track needs no word from the finder, which cannot see a face on its side
_OUTSIDE = 0.25  # of a face's size: how far its centre may leave the frame
_MAX_UNCONFIRMED = 2  # finder runs
_KEEP_SCORE = 0.6  # for a network with no face head: of the mean score when the finder last agreed


class Tracker:
    """Follows the faces of one video, and gives each an id. Several Trackers may share a Detector.

    Args:
        smooth: Steady the points with a One Euro filter.
        find_every: Seconds between searches for new faces. A loss starts a search at once.
        remember: Seconds for which a lost face gets its id back, if it returns near where it was.
    """

    def __init__(
        self, detector: Detector, smooth: bool = True, find_every: float = 0.5, remember: float = 2.0
    ) -> None:
        if not isinstance(detector, Detector):
            raise InputError(f"detector is a {type(detector).__name__}; expected a sanlite.Detector")
        for name, value in (("find_every", find_every), ("remember", remember)):
            if not (isinstance(value, Real) and value >= 0):
                raise InputError(f"{name} is {value!r}; expected seconds, 0 or more")
        self._detector, self._smooth = detector, smooth
        self._find_every, self._remember = find_every, remember
        self._scheme = detector.bundle.landmarks.scheme
        self._has_head = detector.bundle.landmarks.rejection is not None
        self._most = detector.max_faces or sys.maxsize

        self._tracks: list[Track] = []
        self._lost: list[Track] = []
        self._cropped: list[RotatedBox] = []  # the placements of the last pass, and their affines
        self._affines = np.empty((0, 2, 3), np.float32)
        self._next_id = 0
        self._shape = (0, 0)
        self._timestamp: float | None = None
        # Our own clock only runs forwards, whatever the timestamps do.
        self._clock, self._step, self._last_find = 0.0, _USUAL_STEP, -math.inf

    def update(self, frame: Any, timestamp: float | None = None, channels: str = "bgr") -> Faces:
        """The faces of the next frame, most confident first, with `ids`. A box just holds its points.

        Args:
            frame: What `Detector.predict` takes.
            timestamp: The frame's time in seconds. Without it, frames are a thirtieth of a second apart.
            channels: "bgr" or "rgb": the order in an array or tensor.
        """
        frame = load_image(frame, channels)
        self._tick(timestamp)
        if frame.shape[:2] != self._shape:
            self._resize(frame.shape[0], frame.shape[1])

        before = len(self._tracks)
        if before:
            self._follow(frame)
        if len(self._tracks) < before or self._find_is_due():
            self._find(frame)
        faces = self._faces()
        return faces.in_scheme(self._scheme) if self._scheme.name == CUSTOM else faces

    def _tick(self, timestamp: float | None) -> None:
        if timestamp is None:
            self._step = _USUAL_STEP
        elif not (isinstance(timestamp, float | Real) and math.isfinite(timestamp)):
            raise InputError(f"timestamp is {timestamp!r}; expected a finite number of seconds")
        elif self._timestamp is not None:
            step = float(timestamp) - self._timestamp
            if step > 1e-6:  # else the last step stands
                self._step = step
            elif step < 0:  # a seek or a loop: anyone may be in the picture
                self._last_find = -math.inf
        self._timestamp = None if timestamp is None else float(timestamp)
        self._clock += self._step
        if self._lost:
            self._lost = [track for track in self._lost if self._clock - track.seen <= self._remember]

    def _resize(self, height: int, width: int) -> None:
        for track in self._tracks + self._lost:
            track.rescale(width / self._shape[1], height / self._shape[0])
        self._shape, self._last_find = (height, width), -math.inf

    def _follow(self, frame: Frame) -> None:
        """Bring the tracks up to this frame, and lose those that no longer have a face of their own."""
        tracks = self._tracks
        self._locate(frame, tracks)
        strayed = [track for track in tracks if track.has_strayed()]
        if strayed and (jumped := self._recentre(strayed)):
            self._locate(frame, jumped)  # the first pass only showed roughly where these went
            self._recentre(jumped)
        lost = [track for track in tracks if not self._is_face(track)]
        if strayed and len(tracks) > 1:
            # Where two meet on one face, it belongs to the one that moved less to get there.
            tracks.sort(key=lambda track: distance(track.previous, track.placement))
            placements = [track.placement for track in tracks]
            for later, earlier in same_faces(placements, placements):
                if earlier < later and tracks[earlier] not in lost and tracks[later] not in lost:
                    lost.append(tracks[later])
        for track in lost:
            self._lose(track)
        for track in tracks:
            track.previous, track.seen = track.placement, self._clock

    def _lose(self, track: Track) -> None:
        self._tracks.remove(track)
        self._lost.append(track)

    def _locate(self, frame: Frame, tracks: list[Track]) -> None:
        """One pass of the network, at each track's placement."""
        pipeline, placements = self._detector.pipeline, [track.placement for track in tracks]
        if placements != self._cropped:  # on most frames no crop has moved
            self._cropped, self._affines = placements, pipeline.model.crop.affines(placements)
        points, scores, logits = pipeline.locate([frame] * len(tracks), self._affines)
        joined = _as_complex(points)
        for row, logit in enumerate(logits.tolist()):
            track = tracks[row]
            track.points, track.scores, track.logit = joined[row, :, 0], scores[row], logit

    def _recentre(self, tracks: list[Track]) -> list[Track]:
        """Move the placements to the points, and return the tracks whose crop was poor."""
        pipeline, jumped = self._detector.pipeline, []
        # `fit` reads the roll from the eyes and chin where it can, and else keeps the one that it is given.
        reads_roll = self._scheme.eyes and "jaw" in self._scheme.regions
        given = [track.placement if reads_roll else track.turned() for track in tracks]
        for track, placement in zip(tracks, pipeline.fit(given, _points(tracks)), strict=True):
            poor = pipeline.is_poor(track.placement, placement)
            # A poor crop's points are too rough to rest on, so the next ones move the placement again.
            track.placement, track.anchor = placement, None if poor else track.points
            if poor:
                jumped.append(track)
        return jumped

    def _is_face(self, track: Track) -> bool:
        x, y, width, height, _ = track.placement
        (bottom, right), across, down = self._shape, _OUTSIDE * width, _OUTSIDE * height
        if not (-across <= x <= right + across and -down <= y <= bottom + down):
            return False
        if self._has_head:
            track.confidence = sigmoid(track.logit)
            return track.confidence >= _KEEP
        return track.scores.mean() >= _KEEP_SCORE * track.usual_score

    def _is_sure(self, track: Track) -> bool:
        return self._has_head and track.confidence >= _SURE

    def _find_is_due(self) -> bool:
        if not self._tracks:
            return True
        full = len(self._tracks) >= self._most
        wait = min(_RETRY, self._find_every) if self._lost and not full else self._find_every
        if self._clock - self._last_find < wait - 1e-6:
            return False
        return not (full and all(map(self._is_sure, self._tracks)))

    def _find(self, frame: Frame) -> None:
        """Run the finder: to confirm the tracks, and to start one on each other face."""
        self._last_find = self._clock
        candidates = self._detector.candidates(frame, None)
        if self._tracks:
            candidates = self._confirm(candidates)
        if candidates and len(self._tracks) < self._most:
            self._start(FrameCandidates(frame, candidates, False))

    def _confirm(self, candidates: list[Candidate]) -> list[Candidate]:
        """Lose the doubtful tracks that the finder keeps missing, and return the candidates on no track."""
        tracks = list(self._tracks)
        best_logit: dict[int, float] = {}
        pairs = same_faces([one.placement for one in candidates], [track.placement for track in tracks])
        for candidate, row in pairs:
            best_logit[row] = max(candidates[candidate].logit, best_logit.get(row, -math.inf))
        for row, track in enumerate(tracks):
            track.unconfirmed = 0 if row in best_logit or self._is_sure(track) else track.unconfirmed + 1
            if track.unconfirmed >= _MAX_UNCONFIRMED:
                self._lose(track)
            elif row in best_logit and not self._has_head:
                track.confidence, track.usual_score = sigmoid(best_logit[row]), float(track.scores.mean())

        followed = {candidate for candidate, _ in pairs}
        return [one for index, one in enumerate(candidates) if index not in followed]

    def _start(self, image: FrameCandidates) -> None:
        """Start a track on each face that `predict` would give, unless its points lead to a followed one."""
        points, scores, (faces,) = self._detector.pipeline.detect([image])
        joined = _as_complex(points)
        born = [
            Track(face.fitted, joined[face.row, :, 0], scores[face.row], face.confidence, self._clock)
            for face in faces
        ]
        if self._tracks:
            pairs = same_faces([new.placement for new in born], [old.placement for old in self._tracks])
            followed = {index for index, _ in pairs}
            born = [track for index, track in enumerate(born) if index not in followed]
        born = born[: self._most - len(self._tracks)]
        self._tracks += born
        self._name(born)

    def _name(self, born: list[Track]) -> None:
        """Give new tracks the ids of lost ones, the nearest pairs first, or else fresh ids."""
        pairs = [
            (new, old) for new in born for old in self._lost if within_reach(new.placement, old.previous)
        ]
        for new, old in sorted(pairs, key=lambda pair: distance(pair[0].placement, pair[1].previous)):
            if new.id < 0 and old in self._lost:
                new.id = old.id
                self._lost.remove(old)
        for track in born:
            if track.id < 0:
                track.id = self._next_id
                self._next_id += 1

    def _faces(self) -> Faces:
        tracks = self._tracks
        if not tracks:
            empty = Faces.empty(self._scheme.count)
            return Faces(empty.points, empty.scores, empty.boxes, empty.confidence, np.empty(0, np.int64))
        if len(tracks) > 1:
            tracks.sort(key=lambda track: -track.confidence)
        scores, confidence, ids = [], [], []
        for track in tracks:
            if self._smooth:
                track.smooth(self._step)
            scores.append(track.scores)
            confidence.append(track.confidence)
            ids.append(track.id)
        points = _points(tracks)
        return Faces(
            points,
            np.array(scores),
            _boxes(points),
            np.array(confidence, np.float32),
            np.array(ids, np.int64),
        )


def _boxes(points: np.ndarray) -> np.ndarray:
    """`geometry.tight_boxes`, in a third of its time."""
    boxes, item = [], points.item
    for row, ((i, j), (k, m)) in enumerate(
        zip(points.argmin(1).tolist(), points.argmax(1).tolist(), strict=True)
    ):
        boxes.append((item(row, i, 0), item(row, j, 1), item(row, k, 0), item(row, m, 1)))
    return np.array(boxes, np.float32)


def _points(tracks: list[Track]) -> np.ndarray:
    """A new (N, K, 2) array."""
    return np.array([track.points for track in tracks]).view(np.float32).reshape(len(tracks), -1, 2)


def _as_complex(points: np.ndarray) -> np.ndarray:
    """(N, K, 2) points as (N, K, 1), x + iy."""
    return np.ascontiguousarray(points).view(np.complex64)
